"""Turns files into Sessions, and those into priced Runs. Run lines and CSV rows are Runs already.

`files` opens and unpacks each file. `file_parser` splits its bytes into JSON records and hands each to the Reader of
its format. `joining` merges the files of one session, and `runs` measures and prices it.
"""
