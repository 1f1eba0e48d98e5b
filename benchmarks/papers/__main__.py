import argparse
import sys
from pathlib import Path

from . import classification, levasseur, scorings, stibor

parser = argparse.ArgumentParser(description="Reproduce both papers' experiments and check their claims.")
parser.add_argument("data_directory", type=Path, help="the directory that contains streams/")
data_directory = parser.parse_args().data_directory

claims = {
    **stibor.reproduce_table_1(),
    **stibor.plot_probability_maps(),
    **stibor.plot_detector_coverage(),
    **classification.evaluate_synthetic_data(),
    **classification.evaluate_real_data(data_directory),
    **levasseur.plot_roc_curves(),
}
scorings.compare_scorings(data_directory)
print()
for claim, holds in claims.items():
    print("holds" if holds else "FAILS", claim)
sys.exit(not all(claims.values()))
