import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline.sources import label_file

NAMES = ["oak", "elm, wych", "Ölbaum"]
FILES = {
    "plain.txt": "oak\nelm, wych\nÖlbaum\n",
    "windows.txt": "\ufeffoak \r\n\r\nelm, wych\r\nÖlbaum",
    "header.txt": "Classes:\noak\nelm, wych\nÖlbaum\n",
    "numbered.txt": "2: Ölbaum\n0: oak\n1: elm, wych\n",
    "from one.txt": "1\toak\n2\telm, wych\n3\tÖlbaum\n",
    "table.txt": "id\tname\n0\toak\n1\telm, wych\n2\tÖlbaum\n",
    "column.csv": 'oak\n"elm, wych"\nÖlbaum\n',
    "row.csv": 'oak,"elm, wych",Ölbaum\n',
    "bare.csv": 'Ölbaum,2\noak,0\n"elm, wych",1\n',
    "excel.csv": "sep=;\nOur trees;;\n;;\nIndex;Class Name;Photos\n0;oak;7\n1;elm, wych;9\n2;Ölbaum;2\n;;\n",
    "wide.csv": 'label,name,note\n0,oak,x\n1,"elm, wych",y\n2,Ölbaum,z\n',
    "list.json": json.dumps(NAMES),
    "by index.json": json.dumps({"2": NAMES[2], "0": NAMES[0], "1": NAMES[1]}),
    "class_to_idx.json": json.dumps({NAMES[1]: 1, NAMES[0]: 0, NAMES[2]: 2}),
    "config.json": json.dumps({"id2label": dict(enumerate(NAMES)), "other": 1}),
}


@pytest.mark.parametrize("name", FILES)
def test_names_as_people_save_them(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name].encode())
    assert label_file.resolve(str(tmp_path / name)) == NAMES


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"0 oak\n2 elm\n", "index 1 is missing"),
        ("a.csv", b"id,name\n0,oak\n0,elm\n", "index 0 comes twice"),
        ("a.csv", b"id,name\n0,oak\n1,\n", "a class has no name"),
        ("a.csv", b"oak,Quercus\nelm,Ulmus\n", "unclear which columns"),
        ("a.csv", b"index\n0\n1\n", "no names"),
        ("a.json", b'// mine\n["oak"]', "Expecting value"),
        ("a.json", b'{"n1": "oak"}', "order is unknown"),
        ("a.json", b'{"0": "oak", "0": "elm"}', "comes twice"),
        ("a.txt", "Ölbaum".encode("cp1252"), "utf-8"),
        ("a.txt", b"\n\n", "it has none"),
    ],
)
def test_an_ambiguous_file_gets_its_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(pipeline.InputError, match=cause):
        label_file.resolve(str(tmp_path / name))


def test_a_name_may_start_with_a_number_or_a_synset():
    assert label_file.parse("3 wheeler\n4 by 4\n", ".txt") == ["3 wheeler", "4 by 4"]
    assert label_file.parse("n01440764 tench, Tinca tinca\n", ".txt") == ["tench, Tinca tinca (n01440764)"]


@given(
    st.lists(st.from_regex(r"[a-z]( ?[a-z,;\"]){0,6}x", fullmatch=True), min_size=2, max_size=9),
    st.sampled_from(",;\t"),
    st.randoms(use_true_random=False),
)
def test_a_table_reads_the_same_in_any_order_and_with_any_separator(names, separator, random):
    rows, stream = list(enumerate(names)), io.StringIO()
    random.shuffle(rows)
    csv.writer(stream, delimiter=separator).writerows([("index", "name"), *rows])
    assert label_file.parse(stream.getvalue(), ".csv") == names


def _folders(root, *names):
    for name in names:
        (root / name).mkdir(parents=True)
    return str(root)


def test_class_folders_come_in_the_order_of_the_trainer_that_numbered_them(tmp_path):
    from timm.data.readers.reader_image_folder import find_images_and_targets

    root = _folders(tmp_path, "Zebra", "class10", "class2", "ant", ".ipynb_checkpoints")
    for folder in tmp_path.glob("[!.]*"):
        (folder / "a.jpg").touch()
    assert label_file.resolve(root, {"class_map": ""}) == list(find_images_and_targets(root)[1])
    with pytest.raises(pipeline.InputError, match="'ant' or 'Zebra' comes first"):
        label_file.resolve(root)
    with pytest.raises(pipeline.InputError, match="by map"):
        label_file.resolve(root, {"class_map": "map.txt"})


def test_class_folders_that_every_trainer_sorts_alike_need_no_run(tmp_path):
    assert label_file.resolve(_folders(tmp_path / "train", "dog", "cat")) == ["cat", "dog"]
    with pytest.raises(pipeline.InputError, match="holds splits"):
        label_file.resolve(str(tmp_path))
