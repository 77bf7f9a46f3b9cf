from lancegate.core.protobuf import Message as Message
