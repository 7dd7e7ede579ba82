package main

// Without this file the program has no --kafka-sasl AWS_MSK_IAM, and is 5 MB smaller.
import _ "example.com/payonce/internal/mskiam"
