import pytest

from training.data import NOT_ASKED, OUTSIDE, DataError, DataOptions, load_dataset

CLEAN = "image,label,expert,split\n0.png,cat,cat,train\n1.png,NA,,test\n2.png,None,NA,validation\n3.png,cat,ox,train\n"
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "header case and spaces": CLEAN.replace("image,label,expert,split", " Image ,LABEL , Expert,Split"),
    "spaces after commas": CLEAN.replace(",", ", ").replace("cat", '"cat"'),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Pets, by label, with more, commas, than, the header\n\n" + CLEAN.replace(",", ";"),
    "title with an open quote": '"Pets\n' + CLEAN,
    "excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "split spellings": CLEAN.replace("train", "Train ").replace("validation", "val"),
    "spaces": CLEAN.replace(",,", ',"",').replace(",", " "),
    "a title that names columns": "Pets with image label expert and label_source\n" + CLEAN,
    "windows paths": CLEAN.replace("0.png", ".\\0.png"),
}


@pytest.fixture
def load(tmp_path, png):
    for row in range(4):
        (tmp_path / f"{row}.png").write_bytes(png(row))

    def load(text, encoding="utf-8", **options):
        (tmp_path / "pets.csv").write_bytes(text.encode(encoding))
        return load_dataset(DataOptions(data=str(tmp_path / "pets.csv"), **options))

    return load


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(load, png, form):
    dataset = load(SAVED_AS[form])
    assert dataset.classes == ("cat", "NA", "None")
    assert dataset.labels.tolist() == [0, 1, 2, 0]
    assert dataset.expert_answers.tolist() == [0, NOT_ASKED, 1, OUTSIDE]
    assert [dataset.rows(split).tolist() for split in ("train", "validation", "test")] == [[0, 3], [2], [1]]
    assert list(dataset.inputs.raw([0, 2, 3])) == [png(0), png(2), png(3)]


def test_an_answer_outside_the_classes_is_wrong_and_an_empty_one_is_unknown(load):
    dataset = load(CLEAN)
    assert dataset.expert_right.tolist() == pytest.approx([1, float("nan"), 0, 0], nan_ok=True)
    assert "1 of 3 answers are outside the classes, and count as failed consultations: 'ox'" in dataset.notices[0]


def test_flags_name_a_users_own_columns(load):
    text = CLEAN.replace("image,label,expert", "File,Truth,Vet").replace("test", "later")
    dataset = load(text, image_column="file", label_column="truth", expert_column="vet", ignore=("Split",))
    assert dataset.expert_answers.tolist() == [0, NOT_ASKED, 1, OUTSIDE]
    assert len(dataset.rows("test")) == 1


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("image,label\n", {}, "has no rows"),
        ("image,kind\n0.png,a\n", {}, r"no column 'label' \(--label-column\); its columns are 'image', 'kind'"),
        ("image,label,Label\n0.png,a,b\n", {}, "2 columns called 'label'"),
        ("label\na\nb\n", {}, "no column 'image'"),
        (CLEAN, {"expert_column": "vet"}, "no column 'vet'"),
        (CLEAN, {"ignore": ("id",)}, "no column 'id'"),
        ("Title\nimage,label\n\n0.png,a\n1.png\n", {}, "line 5 of .* has no label"),
        ("image,label\n0.png,a,b\n", {}, "line 2 of .* has 3 cells, but the header has 2"),
        ("id,x,label\n1,3,5,a\n2,4,5,b\n", {}, "line 2 of .* has 4 cells, but the header has 3"),
        ("x\tlabel\n" + "".join(f"r{n}\t1\ta\n" for n in range(120)) + "1\tb\n", {}, "line 122 of .* lacks a cell"),
        ('image,label\n0.png,"a\n1.png\n', {}, "line 2 of .* check its quotes"),
        ("image,label\n0.png,a\n1.png,A\n", {}, "only the class 'a'"),
        (CLEAN.replace("test", "later"), {}, "line 3 of .* has the split 'later'"),
        (CLEAN.replace("test", ""), {}, "line 3 of .* has no split"),
        (CLEAN.replace("cat,cat", "cat\0,cat"), {}, "line 2 of .*'label' holds a NUL"),
        (CLEAN, {"encoding": "utf-16"}, "not UTF-8"),
    ],
)
def test_a_table_that_cant_be_used_says_why(load, text, options, message):
    with pytest.raises(DataError, match=message):
        load(text, **options)


def test_a_missing_image_is_named_with_its_line(load):
    with pytest.raises(DataError, match=r"line 4 of .*pets.csv: .*gone.png can't be read"):
        list(load(CLEAN.replace("2.png", "gone.png")).inputs.raw(range(4)))
