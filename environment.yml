# conda env create -f environment.yml && conda activate surgery && surgery lab
name: surgery
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.15
  - ipywidgets>=8.1
  - jupyterlab
  - numpy>=2.0
  - python-graphviz>=0.20.3
  - pip
  - pip:
      # Brings onnx, ONNX Runtime and the rest, at the versions that pyproject.toml asks for.
      - -e .
