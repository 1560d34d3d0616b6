"""One module for each label format. `table.LABEL_FORMATS` lists them."""
