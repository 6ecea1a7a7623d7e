"""The Table drawer, which edits the data like a spreadsheet."""
