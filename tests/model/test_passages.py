import hashlib

import pytest

from robustqa.errors import UserError
from robustqa.model.passages import (
    PASSAGES_FILE,
    digest_passage,
    read_passage_digests,
    write_passage_digests,
)


def test_digest_ignores_case_and_whitespace_and_does_not_depend_on_the_process():
    expected = hashlib.sha256(b'"thestrasseislong."').hexdigest()[:16]
    assert digest_passage("The Straße is long.") == expected
    assert digest_passage(" THE STRASSE\r\nis\u00a0long. ") == expected
    assert digest_passage("The Straße is short.") != expected


def test_digests_round_trip_and_default_to_the_empty_set(tmp_path):
    assert read_passage_digests(tmp_path) == frozenset()
    write_passage_digests(tmp_path, iter(["b", "a", "b"]))
    assert read_passage_digests(tmp_path) == {"a", "b"}


@pytest.mark.parametrize(
    "content", ["[]", '{"format": 2, "digests": []}', '{"format": 1, "digests": [1]}']
)
def test_malformed_file_is_an_error_that_names_it(tmp_path, content):
    (tmp_path / PASSAGES_FILE).write_text(content)
    with pytest.raises(UserError, match=f"{PASSAGES_FILE}: expected an object"):
        read_passage_digests(tmp_path)
