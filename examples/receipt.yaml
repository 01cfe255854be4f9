total:
  question: What is the total amount?
  type: number
date:
  question: What is the date of the receipt?
  type: date
company:
  question: Which company issued this receipt?
  type: text
