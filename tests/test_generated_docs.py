from scripts.generate_docs import pages


def test_generated_pages_are_current():
    stale = [path.name for path, text in pages().items() if path.read_text() != text]

    assert not stale, "run `make docs`"
