from benchmarks import ledger


def test_the_benchmark_times_each_operation(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["ledger", "--rows", "5000", "--rounds", "2"])
    ledger.main()
    assert capsys.readouterr().out.count("×") == 6
