"""Damaged input is refused with an InputError, or gives a sound result. Nothing else may happen.

For a longer run: DAMAGE_ROUNDS=20000 pytest tests/test_damaged_input.py
"""

import json
import math
import os
import pickle
import re
from contextlib import suppress
from random import Random

import pytest

from placer import Cluster
from placer.core import cuda_mask, hostlist
from placer.core.errors import InputError
from placer.core.units import Bandwidth, Duration, Size
from tests.support.damage import change_text, damaged, places
from tests.support.readers import OPTIONAL, SAMPLES

ROUNDS = int(os.environ.get("DAMAGE_ROUNDS", "250"))
JSON = [name for name, (text, _) in SAMPLES.items() if text.startswith("{")]
UNSOUND = re.compile(r'[\0-\t\v-\x1f]|\\u00[01]|seconds":null|\b(nan|inf)(x| \w?s\b| \w?B/s)')

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # numpy's overflows


@pytest.fixture
def outcome(tmp_path, monkeypatch):
    """All that a user sees of a file, or the error that refuses it."""
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def of(name, text):
        (tmp_path / "file").write_bytes(text.encode(errors="surrogatepass"))
        try:
            return (SAMPLES | OPTIONAL)[name][1](tmp_path / "file")
        except InputError as error:
            return error

    return of


@pytest.mark.parametrize("name", SAMPLES | OPTIONAL)
def test_files(outcome, name):
    text, _ = (SAMPLES | OPTIONAL)[name]
    loaded = 0
    for seed in range(ROUNDS):
        result = outcome(name, damaged(text, Random(seed)))
        if isinstance(result, InputError):
            assert len(str(result)) < 2000, seed
            assert str(result).replace("\n", "").isprintable(), seed
        else:
            assert not UNSOUND.search(result), seed
            loaded += 1
    assert loaded > 0
    assert loaded < ROUNDS or name in OPTIONAL


def test_pickles(tmp_path):
    """A flight recorder's dump with damaged values, or with damaged bytes."""
    text, read = SAMPLES["flight"]
    loaded = 0
    for seed in range(4 * ROUNDS):
        random = Random(seed)
        content = bytearray(pickle.dumps(json.loads(text), protocol=2))
        if seed % 2:
            with suppress(ValueError):  # the damage may be to the JSON's syntax
                content = pickle.dumps(json.loads(damaged(text, random)), protocol=2)
        else:
            at = random.randrange(len(content))
            content[at : at + random.randrange(3)] = random.randbytes(random.randrange(3))
        (tmp_path / "file").write_bytes(content)
        try:
            assert not UNSOUND.search(read(tmp_path / "file")), seed
            loaded += 1
        except InputError as error:
            assert str(error).isprintable(), seed
    assert 0 < loaded < 4 * ROUNDS


@pytest.mark.parametrize("name", JSON)
def test_what_is_no_number_never_counts_as_one(outcome, name):
    """It may pass only where the number is not used."""
    text, _ = SAMPLES[name]
    expected, document = outcome(name, text), json.loads(text)
    for container, key in places(document):
        if type(number := container[key]) in (int, float):
            a_boolean_of_another_value = number != 1
            for not_a_number in (a_boolean_of_another_value, math.nan, math.inf, "nan"):
                container[key] = not_a_number
                result = outcome(name, json.dumps(document))
                assert isinstance(result, InputError) or result == expected, (key, container)
            container[key] = number


@pytest.mark.parametrize("name", JSON)
def test_a_file_cut_short_is_refused(outcome, name):
    text = SAMPLES[name][0].rstrip()
    for end in range(0, len(text), 13):
        assert isinstance(outcome(name, text[:end]), InputError), end


@pytest.mark.parametrize(
    ("name", "good", "bad", "message"),
    [
        ("program", '"back"', '"\\u001b[2J"', r"ops\[1\].name: '\\x1b\[2J' has a control"),
        ("program", '"back"', '"\\ud800"', r"ops\[1\].name: '\\ud800' has a control"),
        ("program", '"batch": 4', '"batch": "\\ud800"', "half of a surrogate pair"),
        ("program", '"batch": 4', f'"batch": {"9" * 5000}', "thousands of digits"),
        ("program", '"batch"', '"x - at `y"', "unknown key 'x - at `y'"),
        ("cluster", '"n2"', '"n\\u0000"', r"hosts\[1\].name: 'n\\x00' has a control"),
        ("cluster", '"n1-ib"', '"n1 ib"', "'n1 ib' is not one address"),
        ("cluster", '"numa": 0', f'"numa": {10**400}', r"devices\[0\].numa: 1000"),
        ("mapping", '"seconds": 0.5', '"seconds": NaN', "cost.seconds: NaN does not fit"),
        ("mapping", '"host": "n2"', '"host": "n1 "', "'n1 ' is not one host's name"),
        ("mapping", '"host": "n2"', '"host": ""', "'' is not one host's name"),
        ("mapping", '"GPU-b"', '"GPU\\n"', r"ranks\[0\].uuid: .* control character"),
        ("mapping", '"gpu"', '"tpu"', "rank 0: 'tpu' is not a known device_type"),
        ("config", 'value_heads": 4', 'value_heads": 0', "num_key_value_heads: 0 is out of range"),
        ("config", 'per_tok": 2', 'per_tok": 5', "5 is more than the 4 experts"),
        ("config", 'size": 256', 'size": 4000000000', "parameters are over the limit"),
        ("record", "mesh_tp", "\\u0007", r"groups\[0\].name: .* control character"),
        ("trace", "default_pg", "\\u0007", "group names.* control character"),
        ("trace", "     8,", '     "8",', "arguments that torch does not write"),
        ("trace", "4096", str(10**400), "arguments that torch does not write"),
        ("flight", '"mesh_tp"', '"\\u0007"', "names.* control character"),
        ("flight", "[0, 1]", "[0, 1", "is no list of ranks"),
        ("flight", '"BFloat16"', '"BFloat16", "Long"', "1 tensors but 2 dtypes"),
        ("kubernetes", '"n2"', '"n[2-3]"', "is not one host's name"),
        ("topology.conf", "n[1,3]", "n\x1b", "line 1: .* is not a host list"),
    ],
    ids=lambda value: value[:20],
)
def test_the_message_names_the_file_and_the_fault(outcome, name, good, bad, message):
    error = outcome(name, SAMPLES[name][0].replace(good, bad, 1))
    assert isinstance(error, InputError)
    assert re.search(f"/file: .*{message}", str(error))


def variants(text):
    for random in map(Random, range(4 * ROUNDS)):
        yield change_text(change_text(text, random), random)


@pytest.mark.parametrize(
    ("unit", "text"), [(Size, "1.5e2 MiB"), (Bandwidth, "12.5e1Gb/s"), (Duration, "2.5e1us")]
)
def test_quantities(unit, text):
    for variant in variants(text):
        with suppress(InputError):
            value = unit.parse(variant)
            assert 0 <= value < math.inf
            assert unit.parse(str(value)) == pytest.approx(value), variant


def test_host_lists():
    for variant in variants("r[1-2]n[08-11,3],login.site"):
        try:
            names = hostlist.expand(variant)
        except InputError:
            continue
        assert len(set(names)) == len(names), variant
        with suppress(InputError):  # a name may be too long
            assert hostlist.expand(hostlist.fold(names)) == names, variant


def test_device_lists():
    cluster = Cluster.load("dgx-a100")
    for variant in variants("7,0-2,4"):
        with suppress(InputError):
            free = Cluster.load(cluster, devices=variant).hosts[0].free
            assert set(map(int, re.findall("[0-9]+", variant))) <= set(free) <= set(range(8))


@pytest.mark.parametrize("text", ["3,0,1", "GPU-c,GPU-a"])
def test_cuda_visible_devices(text):
    for variant in variants(text):
        with suppress(InputError):
            gpus = cuda_mask.visible_gpus(variant, 4, ["GPU-a", "GPU-b", "GPU-c", "GPU-d"])
            assert sorted(gpus) == sorted(set(gpus) & {0, 1, 2, 3}), variant
            assert len(gpus) <= variant.count(",") + 1
