format_version: 1
tables:
  interactions:
  - source: orders.csv
    format: text
    encoding: utf-8
    separator: ;
    quotes: double
    first_row: 1
    header: true
    columns:
    - {name: customer, role: user}
    - {name: sku, role: item}
    - {name: date, role: time, type: date, date_order: dmy}
    - {name: qty, role: weight, type: number, decimal: ','}
  items:
  - source: products.csv
    format: text
    encoding: utf-8
    separator: ','
    quotes: double
    first_row: 1
    header: true
    columns:
    - {name: sku, role: id}
    - {name: name, role: label}
    - {name: tags, role: category, type: list, separator: '|', ignore_case: true}
    - {name: price, role: bins, type: number}
