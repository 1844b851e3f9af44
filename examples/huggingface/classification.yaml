handler:
  mode: sequence_classification
  max_length: 150
  captum_explanation: true
