"""Commands that list, convert, train and evaluate models, and label data for them."""
