"""The output directory: the run database, the files and the migrations."""
