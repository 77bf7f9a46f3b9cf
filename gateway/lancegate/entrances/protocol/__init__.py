"""The routes that the stock Lance clients call: LanceDB's dialect and the Namespace spec's, on one implementation."""
