NUMBERS = ["spend", "visits"]
LABEL = "churn"
