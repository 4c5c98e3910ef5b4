"""Files in, Sessions out. Run lines and CSV rows come out as the Runs that they already are.

    bytes --splitter--> records --a format's Reader--> contents --joining--> Sessions

`feed` does the first two steps for one file, in pieces of any size. `files` does all three for whole files.
"""
