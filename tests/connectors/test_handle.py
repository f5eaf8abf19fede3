import pytest

import headrace as hr


@pytest.mark.parametrize("file", ["shop.sqlite", "shop.duckdb"])
def test_a_name_with_a_dot_works_as_tables_gives_it(file):
    shop = hr.connect(file)
    shop.execute('CREATE TABLE "a.b" (id int); INSERT INTO "a.b" VALUES (7)')
    [name] = shop.tables()
    for spelled in [name, *["a.b"] * file.endswith("sqlite")]:
        assert (shop.count(spelled), shop.max(spelled, "id")) == (1, 7)
        (hr.read(file, table=spelled) >> hr.write(file, table=spelled, mode="replace")).run()
        assert shop.tables() == [name]
