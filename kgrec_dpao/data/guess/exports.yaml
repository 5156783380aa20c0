# Exports that are recognised by their columns. Each name here is a regular expression for a
# column's name in lower case, without spaces and punctuation. A column's first entry counts, and
# so does a role's, in a log. What is not listed is guessed, and the user's own choices win.

- name: Shopify's export of orders
  recognised_by: [name, lineitemquantity, lineitemname]
  family: {parent: name, names: {name: ""}, inherited: ["(?!lineitem|vendor|name$).*"]}
  columns:
  - {name: email, role: user}
  - {name: lineitemsku, role: item}
  - {name: createdat, role: time}
  - {name: lineitemquantity, role: weight}
  - {name: name, role: basket}
  - {name: lineitemprice, role: value}

- name: Shopify's export of products
  recognised_by: ['(url)?handle', title, '(variant)?sku', 'option1value|(variant)?price']
  family:
    parent: '(url)?handle'
    names: {'(url)?handle': ""}
    inherited:
    - title|bodyhtml|description|vendor|.*type|.*category|tags|published.*|status|giftcard
    - option\dname|seo.*|googleshopping.*|.*metafields.*|collection
  columns:
  - {name: title, role: label}
  - {name: bodyhtml|description, role: text}
  - {name: '(url)?handle|vendor|type|productcategory|status|option\dvalue', role: category}
  - {name: tags, role: category, type: list, separator: ","}
  - {name: .*image.*|seo.*|option\d(name|linkedto)|.*barcode|costperitem, role: ignore}

- name: WooCommerce's export of products
  recognised_by: [id, type, sku, name, parent, regularprice]
  family:
    parent: parent
    names: {sku: "", id: "id:"}
    inherited: ['(short)?description|categories|tags|brands|upsells|crosssells|shippingclass']
    references: [parent|upsells|crosssells|groupedproducts]
  columns:
  - {name: name, role: label}
  - {name: '(short)?description', role: text}
  - {name: parent|published, role: category}
  - {name: type|categories|tags|brands|attribute\d+values, role: category, type: list, separator: ","}
  - {name: upsells|crosssells|groupedproducts, role: items, type: list, separator: ","}
  - {name: id|sku|images|position|download.*|attribute\d+(name|visible|global|default), role: ignore}

- name: WooCommerce's export of orders
  recognised_by: [ordernumber, orderstatus, orderdate, customerid|emailbilling|billingemail.*]
  columns:
  - {name: 'emailbilling|billingemail(address)?', role: user}
  - {name: customerid, role: user, missing: ["0"]}
  - {name: sku, role: item}
  - {name: orderdate, role: time}
  - {name: 'quantity(refund)?', role: weight}

- name: WooCommerce's orders as its REST API gives them
  recognised_by: [id, customerid, datecreated, lineitems]
  columns:
  - {name: customerid, role: user, missing: ["0"]}
  - {name: sku, role: item}
  - {name: datecreatedgmt, role: time}
  - {name: datecreated, role: time}
  - {name: id, role: basket}
  - {name: lineitemstotal, role: value}

- name: Shopify's orders as its REST API gives them
  recognised_by: [id, financialstatus, createdat, lineitems]
  columns:
  - {name: sku, role: item}
  - {name: createdat, role: time}
  - {name: id, role: basket}

- name: Google Analytics 4's export of events
  recognised_by: [eventname, eventtimestamp, userpseudoid]
  columns:
  - {name: userpseudoid, role: user}
  - {name: itemid, role: item}
  - {name: eventtimestamp, role: time}

- name: a Google Merchant feed
  recognised_by: [id, title, link|imagelink, availability|producttype|googleproductcategory]
  columns:
  - {name: title, role: label}
  - {name: description, role: text}
  - {name: availability|brand|condition|googleproductcategory|itemgroupid, role: category}
  - {name: producttype, role: category, type: list}
  - {name: 'colou?r|material', role: category, type: list, separator: /}
  - {name: .*link|gtin|mpn|shipping.*|tax|salepriceeffectivedate, role: ignore}
