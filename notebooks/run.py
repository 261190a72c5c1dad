"""Run the notebooks, or those that are named, and store their new outputs and pictures in them."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))


def executed(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    options = ["--InlineBackend.rc={'figure.dpi': 72}", "--matplotlib=inline"]
    client = NotebookClient(notebook, record_timing=False, extra_arguments=options)
    client.execute(cwd=path.parent)
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]) if sys.argv[1:] else NOTEBOOKS:
        nbformat.write(executed(path), path)
        print(path.name, flush=True)
