# What jobs run in with `--sdm conda`. kqfold.post-deploy.sh adds kqfold itself.
channels:
  - conda-forge
dependencies:
  - python >=3.13 # it unpickles the arguments of any older Python that runs Snakemake; the reverse fails
  - boto3 >=1.34
  - charset-normalizer >=3.3
  - dipy >=1.11
  - formulaic >=1.1
  - jinja2 >=3.1
  - matplotlib-base >=3.9
  - nibabel >=5.3
  - numba >=0.61
  - numpy >=2.0
  - pandas >=2.2
  - pillow
  - pip
  - platformdirs
  - pooch >=1.8
  - pydantic >=2.11
  - python-isal >=1.7
  - pytorch >=2.6,<3
  - pyyaml >=6
  - safetensors >=0.4.5
  - scikit-learn >=1.5
  - scipy >=1.15
  - simpleitk >=2.4
  - threadpoolctl >=3.5
  - tqdm >=4.66
