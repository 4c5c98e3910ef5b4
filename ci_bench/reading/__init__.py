"""Files in, Sessions out. Run lines and CSV rows come out as the Runs that they already are.

    file --unpacking--> bytes --splitter--> records --routing--> a format's Reader --> contents --joining--> Sessions

`feed` takes one file's bytes, in pieces of any size, to its contents. `files` does it all for whole files and folders.
"""
