handler:
  mode: question_answering
  max_length: 384
  captum_explanation: true
