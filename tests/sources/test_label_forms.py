import csv
import io
import json
import pprint
import random

import pytest
import yaml

import pipeline
from pipeline.models import labels
from pipeline.sources import label_file

PETS = ["cat", "dog", "fish"]


def read(text, suffix, outputs):
    """Return the names that a head gets, by way of JSON as in the cache."""
    given = json.loads(json.dumps(label_file.parse(text, suffix)))
    return list(labels.from_option(given, outputs).names)


@pytest.mark.parametrize(
    ("suffix", "text", "names"),
    [
        (".csv", ",name,id\n0,fish,2\n1,cat,0\n2,dog,1", PETS),
        (".csv", "Unnamed: 0,name,id\n0,fish,2\n1,cat,0\n2,dog,1", PETS),
        (".csv", ",0\n0,cat\n1,dog\n2,fish", PETS),
        (".csv", "0\ncat\ndog\nfish", PETS),
        (".csv", "Nummer;Tier\n2;fish\n0;cat\n1;dog", PETS),
        (".csv", "My pets\n2,fish\n0,cat\n1,dog", PETS),
        (".csv", "2,0,1\nfish,cat,dog", PETS),
        (".csv", "id,label\n1,20\n0,10", ["10", "20"]),
        (".csv", "id,label\n0,fish\n1,cat\n2,dog\n3,cat\n4,fish\n5,cat", PETS),
        (".csv", "image_id,breed\nx1,fish\nx2,cat\nx3,dog\nx4,cat", PETS),
        (".csv", "a.jpg,fish\nb.jpg,cat\nc.jpg,dog", PETS),
        (".csv", ",filename,label\n0,a.jpg,fish\n1,b.jpg,cat\n2,c.jpg,dog", PETS),
        (".csv", "thumb,index,middle", ["thumb", "index", "middle"]),
        (".txt", "cat, dog, fish", PETS),
        (".txt", "# my pets\ncat\ndog\nfish", PETS),
        (".txt", "My pets\nfish 2\ncat 0\ndog 1", PETS),
        (".txt", "1 cat\n2 dog\n3 fish", PETS),
        (".txt", "2,fish,70\n0,cat,90\n1,dog,80", PETS),
        (".txt", "| id | name |\n|---|---|\n| 2 | fish |\n| 0 | cat |\n| 1 | dog |", PETS),
        (".txt", "train: ../x\nnc: 3\nnames: [cat, dog, fish]", PETS),
        (".txt", "classes = ('cat', 'dog', 'fish')", PETS),
        (".txt", "label\ncat\ndog\nfish", PETS),
        (".txt", "label\ncat\ndog\nfish", ["label", *PETS]),
        (".txt", "n02219486 2 ant\nn02206856 1 bee", ["bee (n02206856)", "ant (n02219486)"]),
        (".yaml", "names: [no, 007, null]", ["no", "007", "null"]),
        (".json", '{"id2label": {"0": 1, "1": 2, "2": 3}}', ["1", "2", "3"]),
        (".json", '{"class_to_idx": {"1": 0, "2": 1, "3": 2}}', ["1", "2", "3"]),
        (".json", '{"pretrained_cfg": {"label_names": ["cat", "dog", "fish"]}}', PETS),
        *(
            (".txt", text, text.split("\n"))
            for text in (
                "1 star\n2 stars\n3 stars",
                "grade 2\ngrade 0\ngrade 1",
                "none\n1 star\n2 stars",
                "Boeing 737\nAirbus 320",
                "thumb\nindex\nmiddle\nring\nlittle",
                "#\n#tag\n+",
                "0\n1\n2",
            )
        ),
    ],
)
def test_the_one_reading_that_fits_the_head(suffix, text, names):
    assert read(text, suffix, len(names)) == names


@pytest.mark.parametrize(
    ("suffix", "text", "one", "other"),
    [
        (".csv", "index,name,id\n0,fish,2\n1,cat,0\n2,dog,1", "'fish', 'cat'", "'cat', 'dog'"),
        (".csv", "id,name,latin_name\n0,cat,Felis\n1,dog,Canis\n2,ant,Formica", "'cat'", "'Felis'"),
        (".csv", "name,rank\nfish,3\ncat,1\ndog,2", "'fish', 'cat'", "'cat', 'dog'"),
        (".csv", "filename,label\na.jpg,Zebra\nb.jpg,ant\nc.jpg,bee", "'Zebra', 'ant'", "'bee', 'Zebra'"),
        (".csv", "filename,label\na.jpg,c1\nb.jpg,c2\nc.jpg,c10", "'c1', 'c10'", "'c1', 'c2'"),
        (".txt", "1 person\n2 people\n3 or more", "'person'", "'1 person'"),
        (".json", '{"1": 0, "2": 1, "3": 2}', "'0', '1', '2'", "'1', '2', '3'"),
        (".json", '{"classes": ["a", "b", "c"], "class_to_idx": {"b": 0, "a": 1, "c": 2}}', "'a', 'b'", "'b', 'a'"),
    ],
)
def test_two_readings_that_fit_are_both_named(suffix, text, one, other):
    with pytest.raises(pipeline.InputError, match="more than one way") as caught:
        read(text, suffix, 3)
    assert one in caught.value.cause
    assert other in caught.value.cause
    assert "JSON list" in caught.value.remedy


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        (".txt", "cat 0\ndog 2\nfish 3", "index 1 is missing"),
        (".txt", "train: ../x\nval: ../y\nnc: 3", "no list of names"),
        (".txt", "{0: 'cat', 0: 'dog'}", "comes twice"),
        (".txt", "{'cat', 'dog'}", "neither a list"),
        (".txt", "a.jpg 0\nb.jpg 1", "names photos"),
        (".yaml", "names:\n  0: cat\n  0: dog", "comes twice"),
        (".yaml", "names: &a [*a]", "recursive"),
        (".csv", ",name,id\n0,fish,3\n1,cat,0\n2,dog,1", "index 2 is missing"),
        (".csv", "id,name\n0,cat\n?,dog\n1,fish", "is no index"),
        (".csv", "id,name\n0,cat\n1,elm, wych", "more cells"),
        (".csv", "filename,label\na.jpg,0\nb.jpg,1", "no names"),
        (".csv", "filename,label,class_id\na.jpg,cat,0\nb.jpg,cat,1", "several indices"),
    ],
)
def test_a_file_without_a_reading_gets_its_cause(suffix, text, cause):
    with pytest.raises(ValueError, match=cause):
        label_file.parse(text, suffix)


@pytest.mark.parametrize(("outputs", "advice"), [(1000, "unused_3"), (2, "trained on"), (0, "Leave --labels out")])
def test_the_advice_for_another_size_keeps_the_head(outputs, advice):
    with pytest.raises(pipeline.InputError, match="has 3 classes") as caught:
        labels.from_option(PETS, outputs)
    assert advice in caught.value.remedy
    assert "--num-classes" not in caught.value.remedy


def table(header, rows, separator):
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows([header, *rows] if header else rows)
    return stream.getvalue()


def forms(names, chance):
    """Yield the names in each form, as a suffix and a text."""
    first, separator = chance.randrange(2), chance.choice(",;\t")
    pairs = chance.sample(list(enumerate(names, first)), len(names))
    by_name = {name: index for index, name in pairs}
    yield ".txt", "\n".join(names)
    yield ".txt", "\n".join(["Classes:", *names])
    for line in ("{0} {1}", "{0}: {1}", "{0}. {1}", "{0}\t{1}", "{1} {0}", "{1}: {0}", "{1}\t{0}"):
        yield ".txt", "\n".join(line.format(*pair) for pair in pairs)
    for document in (names, dict(pairs), by_name, {"class_to_idx": by_name}, {"nc": 3, "names": dict(pairs)}):
        yield ".json", json.dumps(document)
        yield ".txt", pprint.pformat(document, sort_dicts=False)
        yield ".yaml", yaml.safe_dump(document, sort_keys=False)
    yield ".json", json.dumps({"categories": [{"id": i, "name": name, "supercategory": "x"} for i, name in pairs]})
    yield ".json", json.dumps(pairs)
    yield ".csv", table(None, [names], separator)
    yield ".csv", table(["name"], [[name] for name in names], separator)
    for header in (None, ["ClassId", "SignName"], ["", "label"]):
        yield ".csv", table(header, pairs, separator)
    yield ".csv", table(["", "name", "id"], [(row, name, i) for row, (i, name) in enumerate(pairs)], separator)
    photos = [(f"{row}.jpg", name, i) for row, (i, name) in enumerate(pairs * 2)]
    yield ".csv", table(["filename", "label", "target"], photos, separator)


def test_names_come_back_from_every_form_or_are_refused_as_ambiguous():
    words = [*PETS, "index", "name", "label", "id", "no", "size", "Zebra", "elm, wych", "Öl", "3 wheeler", "Boeing 737"]
    words += ["1 star", "class 0", "10", "it's", "a: b", "path", "null", "C#", "x-ray", "classes"]
    chance, wrong, ambiguous, total = random.Random(0), [], 0, 0
    for _ in range(150):
        names = chance.sample(words, chance.randint(3, 6))
        for suffix, text in forms(names, chance):
            total += 1
            try:
                found = read(text, suffix, len(names))
            except (pipeline.InputError, ValueError) as error:
                found = str(error)
            if "more than one way" in found:
                ambiguous += 1
            elif found != names:
                wrong.append((text, found))
    assert wrong == []
    assert ambiguous < total / 100
