# Structures that know nothing of requests.
