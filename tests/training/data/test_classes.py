from training.data.classes import find_classes


def test_spellings_merge_into_the_commonest_with_a_notice():
    classes, notices = find_classes(["Cat", "Cat", "cat ", " cat", "cat", "Dog"])
    assert classes == ("cat", "Dog")
    assert notices == ["The labels ' cat', 'Cat', 'cat', 'cat ' are read as one class, 'cat'."]


def test_integers_sort_by_value_before_names():
    assert find_classes(["other", "10", "2.0", "-1", "2"])[0] == ("-1", "2", "10", "other")
