"""Regenerate docs/img/analysis.png, the figure in reports.md, from a synthetic lesion."""

from pathlib import Path

from fmlp_core import analyze
from fmlp_core.synthetic import generate_lesion

FIGURE_PATH = Path(__file__).parents[1] / "docs" / "img" / "analysis.png"
LESION_SEED = 9


def main() -> None:
    image, _ = generate_lesion(LESION_SEED, irregular=True)
    FIGURE_PATH.write_bytes(analyze(image).to_png())


if __name__ == "__main__":
    main()
