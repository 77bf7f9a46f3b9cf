"""Takes rows out of every file of a table and of its shallow clones.

Words that these modules share, most of them classes of ``format.histories``:

- A *family* is a table and its shallow clones, which share files. Each table is a *member*.
- A *line* is main or a branch of one member. Its newest version is its *head*.
- A version is *needed* if a tag, a branch, a clone or a reader depends on it.
- A *piece* is the stored rows of one fragment under one schema. A row is known by its piece and its *offset* there.
- A row is *live* in a version that has not deleted it, and *blank* once its cells have been overwritten.
- A *mark* identifies a row across versions: its primary key, its stable id, or its offset in a shared file.
- A *stray* is a file in a table's folder that no version names.
"""
