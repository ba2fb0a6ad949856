import copy
import json
import pickle

from bayestransport.core.notes import Note, code_of


def test_a_note_is_a_string_that_keeps_its_code_when_copied():
    note = Note("not_covered", "A tenth is not covered.", {"share": 0.1})
    assert json.dumps([note]) == '["A tenth is not covered."]'
    assert type(note.text) is str
    assert code_of(note.text) is None
    for again in (copy.deepcopy(note), pickle.loads(pickle.dumps(note))):
        assert (again, code_of(again), again.values) == (note, "not_covered", {"share": 0.1})
