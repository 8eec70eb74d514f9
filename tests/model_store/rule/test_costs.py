import pytest

from model_store.rule.costs import CostsError, cost_matrix, read_costs

CLASSES = ("high", "low")


def test_a_table_comes_from_json_or_a_file_and_the_rest_cost_one(tmp_path):
    (path := tmp_path / "costs.json").write_text('{"High ": {"low": 10, "high": 0}}', encoding="utf-8-sig")
    for given in (str(path), '{"high": {"LOW": 10}}'):
        assert cost_matrix(read_costs(given), CLASSES).tolist() == [[0, 10], [1, 0]]
    assert cost_matrix({"high": {"low": 1}}, CLASSES) is None


def test_distance_goes_by_the_numbers_in_the_names():
    assert cost_matrix(read_costs("distance"), ("10 stars", "2 stars", "5 stars"))[0].tolist() == [0, 2, 1]
    assert cost_matrix("distance", ("low", "medium", "high"))[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ('{"high":\n {"low": 10,}}', "line 2"),
        ('{"high": 10}', "'high' must hold"),
        ('{"high": {"low": "10"}}', "'high' → 'low' must be a number"),
        ('{"high": {"low": NaN}}', "'high' → 'low' must be a number"),
        ('{"high": {"low": -1}}', "'high' → 'low' must be a number"),
        ('{"hihg": {}}', "'hihg' is not one of the model's classes: high, low"),
        ('{"high": {"high": 1}}', "must cost 0"),
        ('{"high": {"low": 2}, "high": {"low": 3}}', "twice"),
        ('{"high": {"low": 2}, "HIGH": {"low": 3}}', "twice"),
        ("[1]", "must be an object"),
        ("missing.json", "can't read missing.json"),
    ],
)
def test_a_bad_table_is_refused_with_the_line_or_name_at_fault(given, cause):
    with pytest.raises(CostsError, match=cause):
        cost_matrix(read_costs(given), CLASSES)
