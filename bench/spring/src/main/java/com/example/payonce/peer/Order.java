package com.example.payonce.peer;

/** What is to be charged. */
record Order(String id, String customerId, long amount, String currency, String paymentMethod) {}
