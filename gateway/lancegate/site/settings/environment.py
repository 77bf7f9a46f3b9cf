import environ

env = environ.Env()
env.prefix = "LANCEGATE_"

MIB = 2**20
GIB = 2**30
