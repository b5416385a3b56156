# The steps of forebay/server/ that every request takes and that are slow in Python. The protocol's rules are there.
#
#     frames.pyx  puts messages into frames and takes them out, for the server and its client alike
#     claims.pyx  submits a client's request, and reads what the client is told of it
