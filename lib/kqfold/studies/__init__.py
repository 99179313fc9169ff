"""Studies, which train and score methods on a cohort.

The files here are what all studies share. Each task has a folder, with these files in the order of the workflow:

    settings.py    the study's keys in the config
    dataset.py     what is stored of each scan, and its files
    prepare.py     from scans to that dataset
    train.py       from the dataset to a method's model folder
    evaluate.py    a model's scores on held-out scans
    summarise.py   metrics.tsv, and the study's section of the report
    report.py      that section's figures, with its template in report.html
"""
