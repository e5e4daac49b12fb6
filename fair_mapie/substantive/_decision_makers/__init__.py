"""Who answers: a formula, a model on a server, or a model on this computer.

Start from `protocol.py`. Nothing here knows of studies or their cache, but a cached
reply is found by its decision maker's class name and its request. To rename a class, or
to change a request by one character, makes saved studies ask everything again.
"""
