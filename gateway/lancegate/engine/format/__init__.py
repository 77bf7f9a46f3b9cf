"""All that depends on Lance's file layout or on private parts of pylance, which is why that is pinned exactly.

tests/format/ holds each module against Lance itself. Run it first when trying another release.
"""
