// What the tabs start from.

// For the Generate tab. Each has its constraint under the name of its kind.
export const CONSTRAINTS = {
  "Support ticket (JSON Schema)": {
    kind: "json_schema",
    prompt:
      "Hello, my name is Ada Okafor. My billing is wrong: I was charged twice for order A-4471. " +
      "Please refund $59.90.",
    json_schema: `{
  "type": "object",
  "properties": {
    "customer_name": {"type": "string", "maxLength": 40},
    "order_id": {"type": "string", "pattern": "^[A-Z]-[0-9]{4}$"},
    "topic": {"enum": ["billing", "shipping", "technical"]},
    "wants_refund": {"type": "boolean"},
    "amount": {"type": "number", "minimum": 0},
    "urgency": {"enum": ["low", "normal", "high"]}
  },
  "required": ["customer_name", "order_id", "topic",
               "wants_refund", "amount", "urgency"]
}`,
  },
  "Shopping list (JSON Schema)": {
    kind: "json_schema",
    prompt: "Write this as JSON: we need 6 eggs, 2 lemons and 3 onions.",
    json_schema: `{
  "type": "object",
  "properties": {
    "items": {
      "type": "array",
      "maxItems": 5,
      "items": {
        "type": "object",
        "properties": {
          "name": {"type": "string", "maxLength": 20},
          "quantity": {"type": "integer", "minimum": 1, "maximum": 99}
        },
        "required": ["name", "quantity"]
      }
    }
  },
  "required": ["items"]
}`,
  },
  "Calendar event (JSON Schema)": {
    kind: "json_schema",
    prompt: "Write this event as JSON: Design review, 2031-05-14, in Lisbon, 45 minutes.",
    json_schema: `{
  "type": "object",
  "properties": {
    "title": {"type": "string", "maxLength": 40},
    "date": {"type": "string", "format": "date"},
    "city": {"type": "string", "maxLength": 30},
    "minutes": {"type": "integer", "multipleOf": 15, "maximum": 480}
  },
  "required": ["title", "date", "city", "minutes"]
}`,
  },
  "SQL query (grammar)": {
    kind: "grammar",
    prompt: "Write SQL for the name and city of users whose age is over 30.",
    grammar: `root   ::= "SELECT " column (", " column){0,2} " FROM users" where? ";"
where  ::= " WHERE " column " " ("=" | "<" | ">") " " value
column ::= "name" | "city" | "age"
value  ::= [0-9]{1,3} | "'" [A-Za-z ]{1,20} "'"
`,
  },
  "Three bullets (grammar)": {
    kind: "grammar",
    prompt: "Give three short tips for better sleep.",
    grammar: `root ::= "Tips:\\n" tip tip tip
tip  ::= "- " [A-Z] [a-z]{0,12} (" " [a-z]{1,12}){2,20} ".\\n"
`,
  },
  "Date (regex)": {
    kind: "regex",
    prompt: "Write May 14, 2031 as YYYY-MM-DD.",
    regex: "(19|20)[0-9]{2}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])",
  },
  "Colour (regex)": {
    kind: "regex",
    prompt: "Write the CSS for white text, with a hex colour.",
    regex: "color: #[0-9a-f]{6};",
  },
  "Mood of a review (choices)": {
    kind: "choice",
    prompt: "What is the mood of this review?\nThe battery died in a week, and nobody helped me.",
    choice: "positive\nneutral\nnegative",
  },
};

export const TOOLS = {
  Weather: {
    prompt: "What is the weather in Oslo, in celsius?",
    tools: `[
  {
    "type": "function",
    "function": {
      "name": "get_weather",
      "description": "Gives the weather in a city now.",
      "parameters": {
        "type": "object",
        "properties": {
          "city": {"type": "string", "maxLength": 40},
          "unit": {"enum": ["celsius", "fahrenheit"]}
        },
        "required": ["city", "unit"]
      }
    }
  }
]`,
  },
};

export const DECISIONS = {
  "Support ticket": {
    state: "I was charged twice. Please refund the extra payment.",
    questions: [
      {
        type: "choice",
        instructions: "Which team should handle this?",
        options: "billing\ntechnical\nother",
      },
      { type: "yes_no", instructions: "Is this about a late delivery?" },
      { type: "score", instructions: "How urgent is it?", options: "Routine\nSoon\nUrgent" },
    ],
  },
  Headline: {
    state: "Late goal sends the champions through to the final",
    questions: [
      {
        type: "choice",
        instructions: "What is this headline about?",
        options: "business\nscience\nsport",
      },
    ],
  },
};

export const TABLES = {
  Orders: {
    csv: `id,message
1,"Hello, this is Maria Lopez. Please send 12 chairs to our office in Madrid."
2,Tom Becker ordered 3 lamps for delivery to Hamburg.
3,"Kenji Mori here. Make it 5 desks instead of 8, still to Osaka."
4,"Two dozen towels for Anna Berg, who has moved from Oslo to Bergen."
`,
    column: "",
    schema: `{
  "type": "object",
  "properties": {
    "customer": {"type": "string", "description": "The person's full name"},
    "product": {"enum": ["chairs", "desks", "lamps", "towels"]},
    "quantity": {"type": "integer", "description": "How many were ordered"},
    "city": {"type": "string", "description": "The city to deliver to"}
  },
  "required": ["customer", "product", "quantity", "city"]
}`,
  },
};
