"""Tables that name photos and their labels. Each photo's content is its name without a suffix."""

import csv
import io
import json
import shutil
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline import InputError
from pipeline.core import limits
from pipeline.evaluation.photos.tables import flags, rows
from tests.support import micro, photos

SINGLE = {b"a": "cat", b"b": "dog", b"c": "cat"}
SEVERAL = {b"a": {"cat", "dog"}, b"b": {"dog"}, b"c": {"cat"}}


def files(*names):
    return {name: Path(name).stem.encode() for name in names}


@pytest.fixture
def table(tmp_path):
    """Writes a table beside the photos a, b and c in images/."""

    def write(text, name="val.csv"):
        content = files("images/a.jpg", "images/b.PNG", "images/c.jpeg")
        return (
            photos.write(tmp_path / "data", content | {name: text if isinstance(text, bytes) else text.encode()}) / name
        )

    return write


@pytest.mark.parametrize(
    "text",
    [
        "filename,label\na.jpg,cat\nb.PNG,dog\nc.jpeg,cat",
        "\ufeffImageId;Class\r\na;cat\r\n;\r\nb;dog\r\nc;cat\r\n\r\n",
        "sep=;\rid;breed\ra;cat\rb;dog\rc;cat\r",
        "Photos,\nExported,2026-01-02\n\nlabel,path\ncat,images/a.jpg\ndog,images\\b.png\ncat,./images/C.JPEG\n",
        "a.jpg\tcat\nb.png\tdog\nc.jpeg\tcat\n",
        "Bild|Tier\na|cat\nb|dog\nc|cat\n",
        ',file , width, label,notes\n0, "a.jpg" ,3, cat,"two\nlines"\n1,b,4,dog ,\n2,c,5,cat\n',
        "path,label\n/kaggle/input/x/images/a.jpg,cat\nC:\\x\\images\\b.PNG,dog\ndata/images/c.jpeg,cat\n",
        "id,cat,dog,owl\na,1,0,0\nb,0,1,0\nc,1,0,0\n",
        "id,labels\na,['cat']\nb,['dog']\nc,['cat']\n",
        "id,label\na,cat\nb,dog\nid,label\nc,cat\na,cat\n",
        "id,predicted_label,label\na,dog,cat\nb,dog,dog\nc,dog,cat\n",
    ],
)
def test_one_label_however_it_is_saved(text, table, listed):
    path = table(text)
    assert listed(path).by_content == listed(path.parent).by_content == SINGLE


@pytest.mark.parametrize(
    "text",
    [
        *(f"id,labels\na,{cell}\nb,dog\nc,cat\n" for cell in ("cat dog", "cat|dog", "cat; dog;", '"cat, dog"')),
        "a.jpg,cat|dog\nb.png,dog|\nc.jpeg,cat|\n",
        "id;labels\na;cat,dog\nb;dog\nc;cat\n",
        'id,labels\na,"[""cat"", ""dog""]"\nb,"[""dog""]"\nc,"[""cat""]"\n',
        "id\tlabels\na\t['cat' 'dog']\nb\t['dog']\nc\t['cat']\n",
        "id\tlabels\na\t('cat', 'dog')\nb\t('dog',)\nc\t[cat]\n",
        "id,cat,dog\na,1,1\nb,0,1\nc,1,0\n",
        "id,age,cat,dog,notes\na,31,1.0,1.0,x y\nb,0,0.0,1.0,\nc,7,1.0,0.0,z\n",
        "id,cat,dog\na,1.0e+00,1.0e+00\nb,0.0e+00,1.0e+00\nc,1.0e+00,0.0e+00\n",
        "id, cat, dog\na, 1, 1\nb, 0, 1\nc, 1, 0\n",
        "id;cat;dog\na;TRUE;TRUE\nb;FALSE;TRUE\nc;TRUE;FALSE\n",
        "id,cat,dog\na,x,x\nb,,x\nc,X\n",
        "id,cat,dog\na,1,1\nb,-1,1\nc,1,-1\n",
        '"","id","cat","dog"\n"1","a",1,1\n"2","b",0,1\n"3","c",1,0\n',
    ],
)
def test_several_labels_however_they_are_saved(text, table, listed):
    assert listed(table(text)).by_content == SEVERAL


@pytest.mark.parametrize(
    "labels", [lambda found: {"labels": found}, lambda found: {"labels": {n: n in found for n in ("cat", "dog")}}]
)
def test_json_lines(labels, table, listed):
    records = [{"image": name.decode()} | labels(sorted(found)) for name, found in SEVERAL.items()]
    assert listed(table("\n\n".join(map(json.dumps, records)), "val.jsonl")).by_content == SEVERAL


def test_metadata_in_parquet(table, listed):
    frame = pd.DataFrame({"file_name": ["images/a.jpg", "images/b.PNG", "images/c.jpeg"], "label": SINGLE.values()})
    assert listed(table(frame.to_parquet(), "metadata.parquet").parent).by_content == SINGLE


def test_a_column_without_a_positive_is_still_a_class(table, listed):
    found = listed(table("id,predator,yes,no\na,0,1,1\nb,0,0,0\n"))
    assert (found.dataset.class_names, [photo.label for photo in found.photos]) == (
        ("predator", "yes", "no"),
        [(1, 2), ()],
    )


@pytest.mark.parametrize("cells", [("0", "1"), ("0.0", "1.0"), ("0e+0", "1e+0"), ("False", "True"), ('"0,0"', '"1,0"')])
def test_a_single_0_or_1_column_gives_plain_labels(cells, table, listed):
    assert listed(table("id,has_cactus\na,{}\nb,{}\n".format(*cells))).by_content == {b"a": 0, b"b": 1}


def test_a_columns_place_is_no_index_of_a_label_set(table, listed):
    assert listed(table("id,7,3\na,1,0\nb,0,1\n"), dataset_labels="imagenet-1k").by_content == {b"a": 7, b"b": 3}


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("id,label\na,ski mask\nb,ski\nc,mask", ["ski", "mask", "Ski_Mask"], ["ski mask", "ski", "mask"]),
        ("id,label\na,ski mask\nb,ski\nc,mask", ["ski", "mask"], [{"ski", "mask"}, {"ski"}, {"mask"}]),
        (
            "id,label\na,haze road\nb,clear water",
            ["haze", "road", "clear", "water"],
            [{"haze", "road"}, {"clear", "water"}],
        ),
        ("id,label\na,great dane\nb,polar bear", [], ["great dane", "polar bear"]),
        ('id,label\na,"apple, green"\nb,apple', ["apple", "apple, green"], ["apple, green", "apple"]),
        ("id,label\na,polar bear|sea ice\nb,sea ice", [], [{"polar bear", "sea ice"}, {"sea ice"}]),
        ("id,label\na,n01440764 n01443537\nb,n01440764", ["n01440764"], [{"n01440764", "n01443537"}, {"n01440764"}]),
        ("id,label,class_name\na,1,dog\nb,0,cat", ["cat", "dog"], ["dog", "cat"]),
        ("id,target,category\na,1,x\nb,0,y", ["benign", "malignant"], [1, 0]),
        ("id,site,dx\na,arm,nevus\nb,leg,melanoma", ["nevus", "melanoma"], ["nevus", "melanoma"]),
        ("id,label,old_label\na,cat,dog\nb,dog,dog\nc,brid,bird", ["cat", "dog", "bird"], ["cat", "dog", "brid"]),
        ("id,labels\na,cat\nb,", ["cat"], [{"cat"}, set()]),
        ("id,label\na,cat\nb,", ["cat"], ["cat", ""]),
        ("id,label\na,007\nb,7", ["7", "007"], ["007", "7"]),
    ],
)
def test_the_models_classes_settle_what_a_cell_means(text, names, expected, table, listed):
    assert list(listed(table(text), names).by_content.values()) == expected


def test_imagenets_names_are_no_lists(table, listed):
    found = listed(table("id,label\na,ski mask\nb,ski\nc,mask"), label_set="imagenet-1k")
    assert found.by_content[b"a"] == "ski mask"


def test_an_empty_cell_is_no_label_for_a_multi_label_model(table, listed):
    assert listed(table("id,label\na,cat\nb,"), ["cat"], independent=True).by_content == {b"a": {"cat"}, b"b": set()}


def test_numbers_as_names_are_not_confused_with_labels_or_row_numbers(listed, tmp_path):
    content = files("0.jpg", "1.jpg", "2.jpg", "00030.jpg") | {"a.csv": b",id,label\n0,30,1\n1,2,0\n2,0,2\n"}
    assert listed(photos.write(tmp_path / "d", content)).by_content == {b"00030": 1, b"2": 0, b"0": 2}


def test_a_name_matches_as_macos_spells_it(listed, tmp_path):
    content = {unicodedata.normalize("NFD", "é.jpg"): b"a", "val.csv": "id,label\né,cat\n".encode()}
    assert listed(photos.write(tmp_path / "d", content)).by_content == {b"a": "cat"}


KAGGLE = {"train_images/1.jpg": b"train", "test_images/1.jpg": b"test", "train.csv": b"id,label\n1,cat\n"}
FOLDERS = files("val/cat/a.jpg", "val/dog/b.jpg", "val/cat/c.jpg")


@pytest.mark.parametrize(
    ("content", "split", "expected"),
    [
        (KAGGLE | {"test.csv": b"id\n1\n", "sample_submission.csv": b"id,label\n1,0\n"}, None, {b"train": "cat"}),
        (KAGGLE | {"test.csv": b"id,label\n1,dog\n"}, None, {b"test": "dog"}),
        (KAGGLE | {"test.csv": b"id,label\n1,dog\n"}, "train", {b"train": "cat"}),
        (files("a.jpg", "b.jpg") | {"all.csv": b"id,label,split\na,cat,train\nb,dog,Val\n"}, None, {b"b": "dog"}),
        (
            files("a.jpg", "b.jpg") | {"all.csv": b"id,label,is_valid\na,cat,False\nb,dog,True\n"},
            "train",
            {b"a": "cat"},
        ),
        (files("val/b.jpg") | {"labels.csv": b"path,label\ntrain/a.jpg,cat\nval/b.jpg,dog\n"}, None, {b"b": "dog"}),
        (files("train/a.jpg", "val/b.jpg") | {"labels.csv": b"id,label\na,cat\nb,dog\n"}, "val", {b"b": "dog"}),
        (files("val/images/a.jpg") | {"annotations/val.csv": b"id,label\na,cat\n"}, None, {b"a": "cat"}),
        (
            files("part1/a.jpg", "part2/b.jpg") | {"labels.csv": b"id,label\na,cat\nb,cat\n"},
            None,
            {b"a": "cat", b"b": "cat"},
        ),
        (
            files("x/a.jpg", "y/b.jpg") | {"x/metadata.csv": b"id,label\na,cat", "y/metadata.csv": b"id,label\nb,dog"},
            None,
            {b"a": "cat", b"b": "dog"},
        ),
        (FOLDERS | {"labels.csv": b"index,name\n0,cat\n1,dog\n"}, None, SINGLE),
        (FOLDERS | {"val/metadata.csv": b"file_name,text\ncat/a.jpg,A cat.\n"}, None, SINGLE),
        (FOLDERS | {"val.csv": b"id,label\na,5\nb,6\nc,5\n"}, None, SINGLE),
        (FOLDERS | {"train.csv": b"id,label\na,owl\n", "val_results.csv": b"id,label\na,owl\n"}, None, SINGLE),
        (FOLDERS | {"labels.csv": "café".encode("cp1252")}, None, SINGLE),
    ],
)
def test_the_right_table_and_rows_of_a_folder_are_read(content, split, expected, listed, tmp_path):
    assert listed(photos.write(tmp_path / "d", content), split=split).by_content == expected


@pytest.mark.parametrize(("name", "prefix"), [("annotations/val.csv", ""), ("x/y/val.csv", "../../images/")])
def test_a_table_may_lie_beside_the_photos_folder(name, prefix, table, listed):
    found = listed(table(f"id,label\n{prefix}a,cat\n{prefix}b,dog\n{prefix}c,cat\n", name))
    assert found.by_content == SINGLE
    assert not any(".." in photo.file for photo in found.photos)


def test_a_table_may_name_photos_in_a_zip_file(listed, tmp_path):
    shutil.make_archive(tmp_path / "d" / "train", "zip", photos.write(tmp_path / "loose", files("train/a.jpg")))
    (tmp_path / "d" / "train.csv").write_text("id,label\na,cat\n")
    assert listed(tmp_path / "d").by_content == listed(tmp_path / "d" / "train.csv").by_content == {b"a": "cat"}


def test_no_path_in_a_table_is_published(cli, labelled, tmp_path):
    folder = photos.write(tmp_path / "secret-place", {f"secret{n}.jpg": image for n, image in enumerate(labelled[0])})
    lines = [f"{folder}/secret{n}.jpg,{synset}\n" for n, synset in enumerate(labelled[1])]
    photos.write(tmp_path / "secret-table", {"val.csv": "".join(["path,label\n", *lines]).encode()})
    run = cli(micro.NAME, "--dataset", tmp_path / "secret-table" / "val.csv")
    assert (run.json["evaluate"]["top1_correct"], run.json["evaluate"]["dataset"]) == (6, "val.csv (local table)")
    assert not [path.name for path in Path(run.json["folder"]).iterdir() if b"secret" in path.read_bytes()]


def test_a_table_on_the_hub_names_only_the_repos_photos(listed, hub, tmp_path):
    hub.add(
        "datasets/team/good", files("test/a.jpg", "test/b.jpg") | {"test/metadata.csv": b"file_name,label\na.jpg,cat"}
    )
    assert listed("team/good").by_content == {b"a": "cat"}
    assert "test/b.jpg" not in hub.sent
    (tmp_path / "mine.jpg").write_bytes(b"mine")
    hub.add(
        "datasets/team/bad", files("a.jpg") | {"test.csv": f"id,label\na.jpg,cat\n{tmp_path}/mine.jpg,dog".encode()}
    )
    with pytest.raises(InputError, match="is not there"):
        listed("team/bad")


def test_an_edited_label_is_not_served_from_the_cache(evaluate, tmp_path):
    folder = photos.write(tmp_path / "d", {"a.jpg": photos.encoded(0)})
    for index in (3, 4):
        (folder / "val.csv").write_text(f"id,label\na,{photos.SYNSETS[index]}\n")
        assert evaluate(folder).rows[0]["label"] == str(index)


LONG = "id,cat,dog\n" + "a,1,0\n" * 300


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,label\nz,cat\na,cat\ny,dog", "'z' in line 2 of val.csv is not there, and nor are those of 1 more"),
        ("z,cat\na,cat\nb,dog", "'z' in line 1 of val.csv is not there"),
        ("id,label\na.png,cat\nb.png,dog", "'a.png' in line 2"),
        ("id,label\nother/a.jpg,cat\nimages/b.png,dog", "'other/a.jpg' in line 2"),
        ("file,label\nx.jpg,cat", "none of the photos that it names, such as x.jpg,"),
        ("id,label\na,cat\n,dog", "line 3 names no photo"),
        ("id,width\na,3", "no column holds labels. It has: id, width"),
        ("id\na", "no column holds labels"),
        ("", "none of its columns names photos"),
        ("id,labels\na,cat,dog\nb,dog", "line 2 has more cells than the header"),
        ("id,label\na,cat\nb,dog\na,dog", "Lines 2 and 4 of val.csv give images/a.jpg different labels"),
        ("id,site,dx\na,arm,nevus\nb,leg,melanoma", "could be in any of the columns site, dx"),
        ("left,right,label\na.jpg,b.png,cat", "both column 1 and column 2 name photos"),
        ('id,label,notes\na,cat,"oops\nb,dog,', "the quote that opens in line 2 is never closed"),
        ("id,cat,dog,owl\na,1,0,0\nb,0,1,2", "line 3 has '2' in the column owl"),
        ("id,cat,dog\na,1,0\nb,-1,1", "line 3 has '-1' in the column cat"),
        ("id,cat,dog\na,1,0\nb,,1", "line 3 has '' in the column cat"),
        ("id,cat,dog,owl\na,1,0,?\nb,0,1,n/a\nc,1,0,0\nc,1,0,0", "line 2 has '?' in the column owl"),
        (LONG + "b,11,0", "line 302 has '11' in the column cat"),
        ("id,cat,cat\na,1,0\nb,0,1", "the same title"),
        ("id,label\na,café".encode("cp1252"), "not text in UTF-8"),
        ("id,label\na,cat".encode("utf-16"), "not text in UTF-8"),
        pytest.param("id,label\na," + "x" * limits.MAX_TABLE_LINE, "over 10 MB", id="long line"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(text, cause, table, listed):
    with pytest.raises(InputError) as refusal:
        listed(table(text))
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (files("x/a.jpg", "y/a.jpg") | {"val.csv": b"id,label\na,cat"}, "could be any of x/a.jpg, y/a.jpg"),
        (files("val/a.jpg", "train/b.jpg") | {"val.csv": b"id,label\na,cat\nb,dog"}, "'b' in line 3"),
        (files("a.jpg") | dict.fromkeys(("x.csv", "y.csv"), b"id,label\na,cat"), "Several tables label"),
        (files("images/a.jpg") | {"val.csv": b"id,label\nz.jpg,cat"}, "such as z.jpg"),
        (files("a.jpg") | {"val.jsonl": b'{"id": "a", "label": "cat"}\n{"id":'}, "line 2 is not JSON"),
    ],
)
def test_a_doubtful_folder_is_refused_with_the_cause(content, cause, listed, tmp_path):
    with pytest.raises(InputError) as refusal:
        listed(photos.write(tmp_path / "d", content))
    assert cause in str(refusal.value)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    names=st.lists(
        st.text("kq é,;'\"", min_size=1, max_size=5).map("w{}z".format), min_size=3, max_size=5, unique=True
    ),
    form=st.sampled_from(["columns", "json", "python"]),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    data=st.data(),
)
def test_what_the_csv_module_writes_is_read_back(names, form, separator, quoting, data, table, listed):
    some = st.sets(st.sampled_from(names))
    expected = {b"a": set(names[:2]), b"b": data.draw(some), b"c": data.draw(some)}
    cells = {
        "columns": lambda found: [int(name in found) for name in names],
        "json": lambda found: [json.dumps(sorted(found))],
        "python": lambda found: [repr(sorted(found))],
    }[form]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerow(["file", *(names if form == "columns" else ["labels"])])
    writer.writerows([name.decode(), *cells(found)] for name, found in expected.items())
    assert listed(table(text.getvalue())).by_content == expected


@given(
    spelling=st.sampled_from([("0", "1"), ("0.0", "1.0"), ("False", "True")]),
    picks=st.lists(st.sampled_from([0, 0, 0, 1, 1, "11", "", "01", '"', '"x,y"']), min_size=4, max_size=7),
)
def test_the_quick_way_through_a_line_agrees_with_the_plain_one(spelling, picks):
    reader = flags.Flags([1, 2, 3], "abcde", [rows.Row(1, ["a", *spelling, spelling[0], "e"])])
    line = ",".join(spelling[pick] if isinstance(pick, int) else pick for pick in picks) + "\n"
    cells = next(csv.reader([line]))
    if quick := reader.shortcut(",")(line):
        assert (len(cells), quick[0][0], quick[0][4]) == (5, cells[0], cells[4])
        assert quick[1] == reader.positives(rows.Row(1, cells))
    else:
        assert len(picks) != 5 or not all(isinstance(pick, int) for pick in picks)
