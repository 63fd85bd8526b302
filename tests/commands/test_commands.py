import json

import pytest
from typer.testing import CliRunner

import clspool
from clspool.commands.cli import app
from clspool.commands.stress.accounts import JobAccounts
from clspool.commands.stress.cases import Case
from clspool.workers.memory.staging import Stager


def call(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_version():
    assert call("--version").stdout == f"clspool {clspool.__version__}\n"


def test_devices():
    assert "cpu:0" in call("devices").stdout
    assert [entry["id"] for entry in json.loads(call("devices", "--json").stdout)] == [d.id for d in clspool.devices()]


@pytest.mark.slow
def test_doctor_names_a_broken_driver_beside_those_that_work(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_FILENAMES", str(tmp_path / "libmissing.so"))
    result = call("doctor")
    assert result.exit_code == 0
    assert "FAIL  no device, through" in result.stdout
    assert "\nok  " in result.stdout


@pytest.mark.slow
def test_doctor_fails_when_nothing_works(tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-Dkernel=oops")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    result = call("doctor")
    assert result.exit_code == 1
    assert "pocl-opencl-icd" in result.stdout


@pytest.mark.slow
def test_stress_on_two_workers():
    result = call("stress", "--devices", "all,cpu", "--seconds", "1", "--jobs", "20000", "--seed", "3", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["first_error"]) == (0, None)
    assert report["jobs"]["verified"] >= 20_000
    assert report["latency_seconds"]["p50"] <= report["latency_seconds"]["p99"]
    assert sum(worker["share"] for worker in report["workers"]) == pytest.approx(1)


@pytest.mark.slow
def test_stress_notices_results_that_change_places(monkeypatch):
    collect = Stager.collect
    monkeypatch.setattr(Stager, "collect", lambda *arguments: [column[::-1] for column in collect(*arguments)])
    result = call("stress", "--devices", "cpu", "--seconds", "0", "--jobs", "1000000")
    assert result.exit_code == 1
    assert "a wrong result from cpu:0" in result.stdout


@pytest.mark.slow
def test_stress_reports_after_ctrl_c(monkeypatch):
    close = JobAccounts.close

    def close_or_interrupt(accounts, *arguments, **options):
        if accounts.counts["verified"] >= 100:
            raise KeyboardInterrupt
        close(accounts, *arguments, **options)

    monkeypatch.setattr(JobAccounts, "close", close_or_interrupt)
    result = call("stress", "--devices", "cpu", "--seconds", "1000")
    assert result.exit_code == 130
    assert "100 verified" in result.stdout and "0 lost" in result.stdout


def test_the_accounts_notice_lost_and_repeated_results():
    accounts = JobAccounts()
    twice, _ = (accounts.open(Case((), ())) for _ in range(2))
    for _ in range(2):
        accounts.close(twice, clspool.Result(0))
    accounts.count_open_as_lost()
    assert +accounts.counts == {"verified": 1, "repeated": 1, "lost": 1}
