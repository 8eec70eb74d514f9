"""--classes as names, as a list in a file and as a table, and descriptions from an experts file."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model_store.errors import DeferralError
from model_store.spelling import fold, tidy
from training.data.sources.stated_classes import experts_descriptions, read_classes

DESCRIBED = {"Food, drink": 'Meals; "snacks",\nand tea', "tax: VAT": "", "7": "Anything else"}


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("c.csv", lambda table, path: table.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n")),
        ("c.csv", lambda table, path: table.rename(columns={"Class": "intent"}).to_csv(path, index=False, sep=";")),
        ("c.txt", lambda table, path: table.iloc[:, ::-1].assign(owner="me").to_csv(path, index=False, sep="\t")),
        ("c.xlsx", lambda table, path: table.to_excel(path, index=False)),
        ("c.parquet", lambda table, path: table.to_parquet(path)),
        ("c.jsonl", lambda table, path: table.to_json(path, orient="records", lines=True)),
    ],
)
def test_a_table_gives_names_and_descriptions_however_it_is_saved(tmp_path, name, save):
    save(
        pd.DataFrame({"Class": list(DESCRIBED), "Description": [each or None for each in DESCRIBED.values()]}),
        tmp_path / name,
    )
    assert list(read_classes([str(tmp_path / name)]).items()) == list(DESCRIBED.items())


@given(names=st.lists(st.text('ab ,;:|"\t', min_size=1).filter(fold), min_size=2, max_size=6, unique_by=fold))
def test_a_file_with_no_header_has_a_whole_name_on_each_line(tmp_path_factory, names):
    names = [*names, "description", "label description"]
    for path in (tmp_path_factory.getbasetemp() / each for each in ("names.txt", "names.csv")):
        path.write_text("\n".join(names))
        assert list(read_classes([str(path)]).items()) == [(tidy(name), "") for name in names]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "class,description\na,x\nA ,y\n", "'a' more than once"),
        ("c.csv", "class,description\na,x\n,y\nb,z\n", "no name for the description 'y'"),
        ("c.csv", "class,description\na,one, two\nb,z\n", "line 2 .* put quotes around"),
        ("c.csv", "id,intent,description\n1,a,x\n2,b,y\n", "needs the columns class and description"),
        ("c.jsonl", '{"class": "a"}\n{"class": "b"}\n', "needs the columns class and description"),
        ("c.json", '{"a": "x", "b": "y"}', r"c\.json"),
    ],
)
def test_a_faulty_table_is_explained(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(DeferralError, match=message):
        read_classes([str(tmp_path / name)])


def test_an_experts_file_gives_each_class_its_first_description(tmp_path):
    (path := tmp_path / "experts.toml").write_text(
        '[people]\nkind = "queue"\nclasses = {a = "first", b = {examples = ["x"]}}\n'
        '[llm]\nkind = "llm"\nclasses = {A = "second", b = {description = "of b"}}\n'
    )
    assert experts_descriptions(str(path)) == {"a": "first", "b": "of b"}
    path.write_text('[people]\nkind = "queue"\nclasses = {a = 3}\n')
    with pytest.raises(DeferralError, match=r"\[people\]: classes\.a"):
        experts_descriptions(str(path))
