import pandas as pd
import pytest


@pytest.fixture(scope="session")
def stocks(data):
    return pd.read_csv(data / "learning/sp100_returns.csv").drop(columns="SP100")


@pytest.fixture(scope="session")
def industries(data):
    return pd.read_csv(data / "learning/sp100_companies.csv", index_col=0)[["division", "industry"]]


@pytest.fixture(scope="session")
def newsgroups(data):
    return pd.read_csv(data / "learning/newsgroups_w100.csv.gz").drop(columns="newsgroup")
