handler:
  mode: text_generation
  # The limit on the prompt, and also the number of new tokens.
  max_length: 20
  captum_explanation: true
