# The server's and its client's steps that every request takes, and that are slow in Python.
# The protocol and its rules are in Python, in forebay/server/.
#
#     frames.pyx  puts messages into frames and takes them out, for the server and its client alike
#     claims.pyx  submits a client's request, and reads what the client is told of it
