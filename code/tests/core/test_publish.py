"""An output replaces only an earlier output."""

import pytest

from trec_rag.core.errors import InputError
from trec_rag.core.storage.files import check_output


@pytest.mark.parametrize("content", [None, b"", b"run,topic_id\n", b"\xef\xbb\xbfrun,topic_id\n"])
def test_a_new_path_an_empty_file_and_an_earlier_output_may_be_written(tmp_path, content):
    path = tmp_path / "scores.csv"
    if content is not None:
        path.write_bytes(content)
    check_output(path, "--out", "run,topic_id", [None, tmp_path / "absent"])


@pytest.mark.parametrize("content", [b"my notes\nrun,topic_id\n", b"\xff\x00"])
def test_someone_elses_file_is_refused(tmp_path, content):
    (path := tmp_path / "scores.csv").write_bytes(content)
    with pytest.raises(InputError, match=r"did not write it\. Choose another --out"):
        check_output(path, "--out", "run,topic_id")


def test_an_input_is_refused_under_any_name_even_if_it_is_an_earlier_output(tmp_path):
    (path := tmp_path / "scores.csv").write_text("run,topic_id\n")
    (link := tmp_path / "link.csv").symlink_to(path)
    with pytest.raises(InputError, match="one of the inputs"):
        check_output(path, "--out", "run,topic_id", [link])


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        check_output(tmp_path, "--out", "")
