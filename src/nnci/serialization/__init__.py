"""The saved-model file: its archive, its schema, and the migrations from earlier formats."""
