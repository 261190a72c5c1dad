"""From a user's data to arrays: tables, column names, labels and standardisation."""
