import pytest

from kgrec_dpao.errors import MissingPackage, hide_passwords, needing_packages


@pytest.mark.parametrize(
    "source",
    [
        "host=db user=ann password=hunter2 dbname=shop",
        "host=db sslpassword = 'hunter \\'hunter' dbname=shop",
        "host=db password=hunter;hunter",
        "Server=db;UID=ann;PWD={hunter;hunter}};hunter};Database=shop",
        "Server=db;Password=hunter hunter;Database=shop",
        "jdbc:sqlserver://db;user=ann;password=hunter2",
        "mysql://ann:hunter hunter@db/shop",
        "postgresql://db/shop?user=ann&password=hunter2",
    ],
)
def test_a_password_is_hidden_and_the_message_stays(source):
    hidden = hide_passwords(f"{source} does not exist; check the path.")
    assert "hunter" not in hidden
    assert "db" in hidden
    assert hidden.endswith(" does not exist; check the path.")


def test_a_missing_openmp_library_is_named_with_its_package():
    with pytest.raises(MissingPackage, match="apt install libgomp1"), needing_packages("Serving"):
        raise OSError("libgomp.so.1: cannot open shared object file: No such file or directory")
    with pytest.raises(OSError, match="full"), needing_packages("Serving"):
        raise OSError("The disk is full")
