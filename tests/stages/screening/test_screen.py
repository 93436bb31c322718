"""Screens as users meet them: alone, saved, scored, and as a stage."""

import json

import numpy as np
import polars as pl
import pytest

import funnel
from funnel.stages.screening.accuracy import hit_figures

FEATURES = ["f1", "f2", "f3", "f4"]
STAGES = ["considered ~ screen(f1, f2, f3, f4, by=customer) + age", "applied ~ discount", "bought ~ age"]


@pytest.fixture(scope="module")
def survey():
    data = funnel.simulate("screening", customers=150, profiles=32, holdout=96, stages=3, seed=1)
    return data.filter(holdout=0), data.filter(holdout=1)


@pytest.fixture(scope="module")
def rules(survey):
    return funnel.screen(survey[0], "considered", by="customer", features="f1,f2,f3,f4", learner="docmp")


@pytest.fixture(scope="module")
def funnel_model(survey):
    return funnel.fit(survey[0], STAGES, method="ml")


@pytest.fixture(scope="module")
def rare():
    random, rows = np.random.default_rng(0), 20_000
    age, size = random.integers(18, 80, rows), random.choice(["S", "M", "L", "XL"], rows)
    income = np.where(random.random(rows) < 0.1, np.nan, random.lognormal(10, 1, rows))
    matches = (age > 72) & np.isin(size, ["L", "XL"]) | (age <= 25) & np.isnan(income)
    passed = random.random(rows) < np.where(matches, 0.15, 0.001)
    return pl.DataFrame({"age": age, "size": size, "income": income, "bought": passed, "spend": passed * 9.5 * age})


def test_a_rare_outcome_gets_its_rule_and_no_leak(rare):
    found = funnel.screen(rare, "bought", order="size=S,M,L,XL")
    assert rare["bought"].mean() < 0.012 and list(found.left_out) == ["spend"]
    assert found.rules["pattern"].to_list() == ["age > 72 AND size >= L", "age <= 25 AND income is empty"]
    assert found.b1 == pytest.approx(0.15, abs=0.025) and found.b2 < 0.002
    first = rare.filter(pl.col("age") > 72, pl.col("size").is_in(["L", "XL"]))
    assert found.rules.row(0)[1:3] == pytest.approx((len(first), first["bought"].mean()))


def test_an_unseen_level_counts_as_average_only_where_it_matters(rare):
    found = funnel.screen(rare, "bought", order={"size": ["S", "M", "L", "XL"]}, complexity=300)
    new = pl.DataFrame({"age": [75, 40, 20], "size": ["XXL"] * 3, "income": [1.0, 1.0, None]})
    scores = funnel.score(found, new, no_rank=True)
    assert scores["match"].to_list() == pytest.approx([0.07, 0, 1], abs=0.01)
    assert scores["score"].to_list() == pytest.approx(found.b2 + (found.b1 - found.b2) * scores["match"], abs=0.002)
    assert scores["note"].to_list() == ["size: unseen level"] * 3


@pytest.mark.parametrize("learner", ["docmp", "lad"])
def test_customers_with_any_profiles_and_any_answers(survey, learner):
    data = (
        survey[0]
        .filter(pl.col("profile") <= pl.col("customer"), pl.col("customer") < 40)
        .sample(fraction=1, shuffle=True, seed=0)
    )
    fixed = pl.when(pl.col("customer") == 30).then(0).when(pl.col("customer") == 31).then(1)
    data = data.with_columns(considered=fixed.otherwise("considered")).drop("applied", "bought", "discount")
    found = funnel.screen(data, "considered", by="customer", learner=learner, max_patterns=2, max_size=2)
    sentences = dict(found.customers.select("customer", "rule").rows())
    assert (len(sentences), sentences["30"], sentences["31"]) == (39, "never", "always")
    assert found.rules["size"].max() == 2 and found.rules["customer"].value_counts()["count"].max() == 2
    assert not found.rules["pattern"].str.contains("profile|age|not").any()
    assert learner == "docmp" or (found.rules["pass_rate"] == 1).all()


def test_scores_follow_each_rule_and_a_stranger_gets_the_markets_average(rules, survey):
    shown = survey[1]
    scores = funnel.score(rules, shown, no_rank=True)
    for who, sentence in rules.customers.select("customer", "rule").head(20).rows():
        condition = "false" if sentence == "never" else sentence
        for level in "abcd":
            condition = condition.replace(f"= {level}", f"= '{level}'")
        own = shown["customer"] == int(who)
        expected = shown.filter(own).with_columns(truth=pl.sql_expr(condition))["truth"]
        assert (scores.filter(own)["match"] == expected.cast(float)).all()
    stranger = funnel.score(rules, shown.head(96).with_columns(customer=999), no_rank=True)
    assert stranger["match"].to_list() == pytest.approx(scores["match"].to_numpy().reshape(150, 96).mean(0))
    assert stranger["score"].to_list() == pytest.approx(scores["score"].to_numpy().reshape(150, 96).mean(0), abs=0.002)
    assert stranger["note"].unique().to_list() == ["customer: no rule yet"]
    respelt = shown.with_columns(pl.col("customer").cast(str).str.zfill(5), pl.col("f1").str.to_uppercase())
    assert funnel.score(rules, respelt, no_rank=True).equals(scores)


def test_the_kl_percentage_is_theme_5s():
    profiles, estimated, considered, predicted, missed, false = 32, 8, 9, 7, 4, 2
    cells = [(predicted - false, predicted, estimated), (false, predicted, profiles - estimated)]
    cells += [
        (missed, profiles - predicted, estimated),
        (profiles - predicted - missed, profiles - predicted, profiles - estimated),
    ]
    divergence = sum(count * np.log(profiles * count / (side * null)) for count, side, null in cells)
    perfect = considered * np.log(profiles / estimated) + (profiles - considered) * np.log(
        profiles / (profiles - estimated)
    )
    found = hit_figures(
        np.array([[[21.0, 4], [2, 5]], [[30, 0], [0, 2]], [[30, 2], [0, 0]]]), np.array([0.25, 0.25, 0])
    )
    assert found["kl_percentage"] == pytest.approx([100 * divergence / perfect, 100, np.nan], nan_ok=True)
    assert found["hit_rate"][0] == 26 / 32


def test_a_screened_stage_beats_a_linear_one_and_is_calibrated(funnel_model, survey):
    linear = funnel.fit(survey[0], ["considered ~ f1 + f2 + f3 + f4 + age", *STAGES[1:]], method="ml")
    ours, theirs = (funnel.evaluate(one, survey[1]).metrics for one in (funnel_model, linear))
    assert ours["log_loss"][0] < 0.8 * theirs["log_loss"][0] and ours["log_loss"][-1] < theirs["log_loss"][-1]
    assert ours["predicted"][0] == pytest.approx(ours["actual"][0], rel=0.05)
    strangers = funnel.score(funnel_model, survey[1].with_columns(customer=-1))
    assert strangers["p_considered"].mean() == pytest.approx(ours["actual"][0], rel=0.05)


@pytest.mark.parametrize(
    "options", [{}, {"kind": "independent"}, {"kind": "collapsed"}, {"method": "saturated", "sweeps": 200}]
)
def test_every_kind_and_method_takes_a_screen(survey, options, tmp_path):
    data = survey[0].filter(pl.col("customer") <= 50)
    model = funnel.fit(data, [STAGES[0].replace("by=", "max_size=2, complexity=1, by="), STAGES[1]], **options)
    model.save(tmp_path / "model.json")
    assert model.coefficients.filter(pl.col("term").str.starts_with("screen("))["lower"].item() > 0.5
    assert funnel.score(tmp_path / "model.json", data).equals(funnel.score(model, data))
    assert model.rules["size"].max() == 2


def test_targets_offers_and_influence_go_through_the_rules(funnel_model, survey):
    people = survey[1].filter(profile=49)
    grid = people.drop("f1", "f2").join(
        pl.DataFrame({"f1": list("abcd")}).join(pl.DataFrame({"f2": list("abcd")}), how="cross"), how="cross"
    )
    grid = grid.with_columns(funnel.score(funnel_model, grid, no_rank=True)["score"])
    means = grid.group_by("f1", "f2").agg(pl.col("score").mean()).sort("score")
    f1, f2 = funnel.target(funnel_model, people, ["f1", "f2"]).optimum["level"]
    assert means.filter(f1=f1, f2=f2)["score"].item() == pytest.approx(means["score"].max())
    best = funnel.score(funnel_model, people, best="f1", set="f2=a", no_rank=True, reasons=1)
    assert best["score"].to_list() == pytest.approx(
        grid.filter(f2="a").group_by("customer").max().sort("customer")["score"]
    )
    assert best["reason_1"].str.starts_with("screen(").any()
    after = funnel.influence(funnel_model, people, ["f1=b", "f2=c"]).effects["after"][-1]
    assert after == pytest.approx(means.filter(f1="b", f2="c")["score"].item())


def test_a_populations_screen_is_a_stage_too(rare):
    model = funnel.fit(rare, "bought ~ screen(. - income, order='size=S,M,L,XL', max_patterns=1)")
    assert model.rules["pattern"].to_list() == ["age > 72 AND size >= L"]
    assert funnel.score(model, rare)["score"].mean() == pytest.approx(rare["bought"].mean(), rel=0.05)
    effects = dict(funnel.influence(model, rare).effects.select("change", "effect").rows())
    assert 0 < effects["age"] < 0.002 and effects["size[S]"] < 0
    assert funnel.check(rare, "bought ~ screen(age, size)").ok


def test_the_commands(run):
    assert run("simulate", "screening", "--customers", 30, "--holdout", 16, "-o", "survey.csv").code == 0
    learnt = run(
        "screen", "survey.csv", "--outcome", "considered", "--by", "customer", "--where", "holdout = 0", "-o", "s.json"
    )
    assert learnt.code == 0 and "Must-haves" in learnt.out and "Proven optimal" in learnt.out
    assert json.loads(run("show", "s.json", "--format", "json").out)["b1"] == funnel.load("s.json").b1
    assert "match" in run("score", "s.json", "survey.csv", "--by", "customer", "--top", 1).out.splitlines()[0]
    judged = json.loads(run("evaluate", "s.json", "survey.csv", "--where", "holdout = 1", "--format", "json").out)
    assert judged["screening"][0]["hit_rate"] > 0.75 and judged["screening"][0]["relative_hit_rate"] > 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_size": 9, "by": "customer"}, "Lower --max-size"),
        ({"max_size": 0}, "--max-size takes"),
        ({"learner": "lad", "complexity": 1}, "--complexity does not apply"),
        ({"market": 0.1}, "needs --by"),
        ({"order": "price=budget,plus"}, "lacks premium, standard"),
        ({"order": "prize=a,b"}, "Did you mean 'price'"),
        ({"features": "considered"}, "outcome"),
        ({"by": "nobody"}, "no column 'nobody'"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(funnel.FunnelError, match=message):
        funnel.screen(funnel.simulate("screening", layout="gps", customers=10), "considered", **options)


@pytest.mark.parametrize(
    "terms",
    [
        "screen()",
        "screen(f1):age",
        "age*screen(f1)",
        "screen(f1) + screen(f2)",
        "screen(log(age))",
        "screen(f1, size=2)",
    ],
)
def test_a_malformed_screen_term_is_refused(survey, terms):
    with pytest.raises(funnel.FunnelError, match="screen"):
        funnel.fit(survey[0], f"considered ~ {terms}")


def test_a_tampered_rule_is_refused(rules, tmp_path):
    rules.save(path := tmp_path / "screen.json")
    content = json.loads(path.read_text())
    content["columns"][-1]["rules"][0] = [[1.0, [[[999], 1, 1.0]]]]
    path.write_text(json.dumps(content))
    with pytest.raises(funnel.FunnelError, match="malformed"):
        funnel.load(path)
