import json
from pathlib import Path

import pandas as pd
import pytest

import bayesstrata as bs
from bayesstrata.cli import main
from tests.reference import cases

COLUMNS = ["--estimate", "mean", "--se", "se", "--weight", "size", "--label", "plan"]
MEDICAID = ["fit", str(cases.folder("medicaid") / "data.csv"), *COLUMNS]
EXACT = [*MEDICAID, "--method", "exact"]


def as_json(capsys, argv, status=0):
    assert main([*argv, "--json"]) == status
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def test_the_terminal_shows_what_python_prints_with_theta_s_first(capsys):
    assert main(EXACT) == 0
    text = capsys.readouterr().out
    assert str(bs.Anchored(cases.strata("medicaid")).exact()) in text
    order = [text.index(word) for word in ("theta_s", "direct", "Strata", "Priors", "Validation")]
    assert order == sorted(order)


def test_models_and_priors_reach_the_fit(capsys):
    result = as_json(capsys, [*EXACT, "--model", "2", "--tau", "half-normal(5)"])
    expected = cases.expected("medicaid")["posterior"]["model2_half_normal"]["theta_s"]
    assert result["summary"]["theta_s"]["upper"] == pytest.approx(expected["q975"], abs=1e-6)


@pytest.mark.mcmc
def test_mcmc_is_the_default_and_failed_checks_exit_3(capsys):
    result = as_json(capsys, [*MEDICAID, "--seed", "1"])
    assert result["validation"]["passed"] is True
    assert result["diagnostics"]["divergences"] == 0
    assert as_json(capsys, [*MEDICAID, "--draws", "20"], 3)["validation"]["passed"] is False


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("a,1,1\nb,,1\nc,2,1", [], "'b' (row 3)"),
        ("a,1,1\nb,inf,1\nc,2,1", [], "row 3"),
        ("a,1,1\nb,2,0", [], "'b' (row 3)"),
        ("a,1,1\na,2,1", [], "repeated"),
        ("a,1,1\nb,４２,1\nc,2,1", [], "row 3"),
        ("a,1,1", [], "At least 2"),
        ("a,1,1\nb,2,1", ["--weight", "size"], "'size'"),
        ("a,1,1\nb,2,1", ["--se", "se", "--covariates", "se"], "collinear"),
        ("a,1,1\nb,2,1", ["--tau", "uniform"], "improper"),
        ("a,1,1\nb,2,1", ["--tau", "normal(0, 1)"], "standard deviation"),
        ("a,1,1\nb,2,1", ["--seed", "-1"], "seed"),
    ],
)
def test_bad_input_exits_2(tmp_path, capsys, rows, options, message):
    (tmp_path / "in.csv").write_text(f"stratum,estimate,se\n{rows}\n", "utf-8")
    assert main(["fit", str(tmp_path / "in.csv"), *options]) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out


def test_a_covariance_file_with_or_without_row_labels(tmp_path, capsys):
    folder = cases.folder("berkey_correlated")
    Sigma = pd.read_csv(folder / "sigma.csv")
    Sigma.set_axis(Sigma.columns).rename_axis("stratum")[::-1].to_csv(tmp_path / "labelled.csv")
    expected = cases.expected("berkey_correlated")["posterior"]["model1_half_normal"]
    argv = [
        "fit",
        str(folder / "data.csv"),
        "--estimate",
        "y",
        "--covariates",
        "is_al",
        "--model",
        "1",
    ]
    argv += ["--method", "exact", "--tau", f"half-normal({expected['prior']['tau']['scale']})"]
    for path in (folder / "sigma.csv", tmp_path / "labelled.csv"):
        result = as_json(capsys, [*argv, "--covariance", str(path)])
        assert result["summary"]["theta_s"]["sd"] == pytest.approx(expected["theta_s"]["sd"])


def test_the_general_model_with_t_as_one_over_w_is_model_2(tmp_path, capsys):
    plans = bs.datasets.medicaid()
    plans.assign(t=plans["size"].sum() / plans["size"]).to_csv(tmp_path / "in.csv", index=False)
    general = as_json(capsys, ["fit", str(tmp_path / "in.csv"), *EXACT[2:], "--t", "t"])
    second = as_json(capsys, [*EXACT, "--model", "2"])
    assert general["summary"]["tau"] == pytest.approx(second["summary"]["tau"])


def test_unit_rows_with_a_population_file(tmp_path, capsys):
    expected = cases.expected("api_strat")
    sizes = pd.DataFrame({"stratum": expected["strata"], "people": expected["population_size"]})
    sizes.iloc[:, ::-1].to_csv(tmp_path / "sizes.csv", index=False)
    argv = [
        "fit",
        str(cases.folder("api_strat") / "data.csv"),
        "--units",
        "value",
        "--method",
        "exact",
    ]
    for options in ([], ["--population", str(tmp_path / "sizes.csv")]):
        assert as_json(capsys, argv + options)["direct"]["sd"] == pytest.approx(expected["se"])


def test_declared_strata_and_further_questions(tmp_path, capsys):
    (tmp_path / "in.csv").write_text(
        "stratum,estimate,se,size\na,1,0,10\nb,,,20\nc,2,1,30\nd,4,1,40\n"
    )
    argv = [
        "fit",
        str(tmp_path / "in.csv"),
        "--method",
        "exact",
        "--census",
        "a",
        "--unsampled",
        "b",
    ]
    argv += ["--above", "2", "--subset", "a", "--contrast", "c,a", "--population-total", "--ranks"]
    result = as_json(capsys, [*argv, "--new-stratum"])
    summary, answers = result["summary"], result["answers"]
    assert answers["subset"]["theta_s"]["mean"] == pytest.approx(1)
    assert answers["contrast_1"]["difference"]["mean"] == pytest.approx(
        summary["theta[c]"]["mean"] - 1
    )
    assert answers["total"]["total"]["sd"] == pytest.approx(100 * summary["theta_s"]["sd"])
    assert answers["new_stratum"]["theta_new"] == pytest.approx(summary["theta[b]"])
    assert (answers["probability"]["theta_s"]["probability"] > 0.5) == (
        summary["theta_s"]["median"] > 2
    )


@pytest.fixture
def studies(tmp_path):
    rows = '"Li, 2003",1,0,10\n"Ng, 2005",2,1,25\nOtt,4,2,40\nRay,3,3,15\n'
    (tmp_path / "in.csv").write_text(f"study,estimate,se,size\n{rows}")
    return ["fit", str(tmp_path / "in.csv"), "--method", "exact", "--census", "Li, 2003"]


def test_labels_with_commas_can_be_named(studies, capsys):
    result = as_json(capsys, [*studies, "--contrast", '"Ng, 2005","Li, 2003"'])
    difference = result["answers"]["contrast_1"]["difference"]["mean"]
    assert difference == pytest.approx(result["summary"]["theta[Ng, 2005]"]["mean"] - 1)


@pytest.mark.parametrize(
    "option", [["--covariates", "size"], ["--covariates", "se"], ["--other-weights", "size"]]
)
def test_a_column_in_a_second_role_keeps_its_first(studies, option, tmp_path, capsys):
    result = as_json(capsys, [*studies, *option, "--tables", str(tmp_path / "out.xlsx")])
    assert result["direct"]["mean"] == pytest.approx((10 + 50 + 160 + 45) / 90)


@pytest.mark.parametrize(
    "rows",
    [
        "a,17.33,1,22126\nb,16.46,1,2364\nFlorida,17.25,1,24490",
        "a,10,1,.2\nb,20,1,.3\nc,40,1,.5\nFlorida,28,1,1",
        "a,10,1,2\nNorth total,10,1,2\nb,20,1,3\nTotal,16,1,5",
    ],
)
def test_a_total_under_any_name_is_not_counted(rows, tmp_path, capsys):
    (tmp_path / "in.csv").write_text(f"stratum,estimate,se,size\n{rows}\n")
    argv = ["fit", str(tmp_path / "in.csv"), "--method", "exact"]
    assert main(argv) == 2
    total = float(rows.split(",")[-3])
    assert as_json(capsys, [*argv, "--total", "drop"])["direct"]["mean"] == pytest.approx(
        total, abs=0.01
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--contrast", "1,3"], "No stratum is labelled '3'"),
        (["--contrast", "1,2,4"], "two labels"),
        (["--subset", ""], "at least one stratum"),
        (["--above", "2", "--below", "1"], "smaller"),
        (["--weight", "", "--population-total"], "population sizes"),
        (["--weight", "", "--estimated-weights"], "counts in a sample"),
        (["--new-stratum", "age"], "NAME=NUMBER"),
        (["--new-stratum", "age=3"], "covariates"),
        (["--new-stratum", "--model", "2"], "weight"),
        (["--plot-kind", "tau"], "--plot OUT"),
        (["--plot-kind", "lines", "--plot", "out.png"], "no plot 'lines'"),
        (["--plot-kind", "tau", "--plot", "out.png", "--tau", "1"], "fixed"),
    ],
)
def test_a_bad_question_is_refused_before_sampling(options, message, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bs.Anchored.__base__, "sample", pytest.fail)
    assert main([*MEDICAID, *options]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("tau", ["inverse-gamma(0.001, 0.001)", "jeffreys", "flat", "0"])
@pytest.mark.parametrize("quantity", ["beta", "I2", "theta_new", "tau"])
def test_any_quantity_reaches_the_sampler_under_any_prior(tau, quantity, monkeypatch, capsys):
    monkeypatch.setattr(bs.Anchored.__base__, "sample", lambda *_: 1 / 0)
    asked = ["--quantity", quantity, "--above", "0", "--ranks", "--new-stratum", "--subset", "1,2"]
    with pytest.raises(ZeroDivisionError):
        main([*MEDICAID, "--tau", tau, *asked])
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("command", ["fit", "counts"])
@pytest.mark.parametrize("covariates", [[], ["--covariates", "x"]])
def test_good_questions_reach_the_sampler(command, covariates, monkeypatch, tmp_path):
    for kind in (bs.Anchored.__base__, bs.Proportions):
        monkeypatch.setattr(kind, "sample", lambda *_: 1 / 0)
    rows = "".join(f"{i},1,{i},20,{10 * i},{i % 3}\n" for i in range(1, 9))
    (tmp_path / "in.csv").write_text(f"estimate,se,events,trials,size,x\n{rows}")
    asked = ["--above", "0", "--subset", "1,2", "--contrast", "1,2", "--population-total"]
    asked += ["--ranks", "--new-stratum", *["x=1"] * bool(covariates), *covariates]
    for more in ([], ["--estimated-weights"]):
        with pytest.raises(ZeroDivisionError):
            main([command, str(tmp_path / "in.csv"), *asked, *more])


def test_a_threshold_of_zero_is_no_question_for_a_regression(capsys):
    saved = Path(__file__).parents[1] / "saved" / "format_1" / "regression.nc"
    assert main(["show", str(saved), "--above", "0"]) == 2
    assert "--above is for a fit of strata" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("names", "labels"), [("NSE", "NSE"), ("312", "123"), ("012", "123"), ("NNE", "123")]
)
def test_row_names_without_a_heading_are_the_labels(names, labels, tmp_path, capsys):
    rows = "".join(f'"{name}",{i}.5,1\n' for i, name in enumerate(names))
    (tmp_path / "in.csv").write_text(f'"","estimate","se"\n{rows}')
    summary = as_json(capsys, ["fit", str(tmp_path / "in.csv"), "--method", "exact"])["summary"]
    assert list(summary)[-3:] == [f"theta[{label}]" for label in labels]


def test_a_second_files_notes_and_errors_name_it(tmp_path, capsys):
    (tmp_path / "in.csv").write_text("stratum,estimate\na,1\nb,2\n")
    argv = ["fit", str(tmp_path / "in.csv"), "--method", "exact", "--covariance"]
    for text, status, message in [
        ("Sigma\n,a,b\na,1,0\nb,0,1\n", 0, "Skipped"),
        ("", 2, "The file"),
    ]:
        (tmp_path / "v.csv").write_text(text)
        assert main([*argv, str(tmp_path / "v.csv")]) == status
        assert capsys.readouterr().err.count(f"v.csv: {message}") == 1


UNITS = "region,y\n1,1\n1,3\n2,10\n2,14\n3,100\n3,106\n"


@pytest.mark.parametrize(
    "sizes",
    [
        "region,size\n3,9000\n1,100\n2,900\n",
        "size,code\n9000,3\n100,1\n900,2\n",
        "people,region\n9000,3\n100,1\n900,2\n",
        '"","region","size"\n"1",3,9000\n"2",1,100\n"3",2,900\n',
    ],
)
def test_population_sizes_join_on_the_labels_and_not_on_row_numbers(sizes, tmp_path, capsys):
    (tmp_path / "in.csv").write_text(UNITS)
    (tmp_path / "sizes.csv").write_text(sizes)
    argv = ["fit", str(tmp_path / "in.csv"), "--units", "y", "--label", "region", "--method"]
    argv += ["exact", "--population", str(tmp_path / "sizes.csv")]
    assert as_json(capsys, argv)["direct"]["mean"] == pytest.approx(
        0.01 * 2 + 0.09 * 12 + 0.9 * 103
    )
    (tmp_path / "sizes.csv").write_text("id,code,size\n1,3,9000\n2,1,100\n3,2,900\n")
    assert main(argv) == 2
    assert "name the column of labels 'region'" in capsys.readouterr().err


def test_units_in_a_folder_of_parquet_files(tmp_path, capsys):
    (tmp_path / "in.csv").write_text(UNITS)
    pd.read_csv(tmp_path / "in.csv").to_parquet(tmp_path / "parts", partition_cols=["region"])
    options = ["--units", "y", "--label", "region", "--method", "exact"]
    whole, parts = (
        as_json(capsys, ["fit", str(tmp_path / name), *options])["summary"]["theta_s"]
        for name in ("in.csv", "parts")
    )
    assert parts == pytest.approx(whole)
    assert main(["fit", str(tmp_path / "parts")]) == 2
    assert "is a folder" in capsys.readouterr().err
