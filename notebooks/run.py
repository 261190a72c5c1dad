"""Run the notebooks again, and store their new outputs and pictures in them."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))


def executed(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    options = ["--InlineBackend.rc={'figure.dpi': 72}", "--matplotlib=inline"]
    NotebookClient(notebook, record_timing=False, extra_arguments=options).execute()
    return notebook


if __name__ == "__main__":
    for path in NOTEBOOKS:
        nbformat.write(executed(path), path)
        print(path.name, flush=True)
