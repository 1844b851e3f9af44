handler:
  mode: token_classification
  # The reply has this many tokens, padding included.
  max_length: 16
  captum_explanation: true
