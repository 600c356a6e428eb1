# Custom patterns combined with built-in ones: ers train --set rules=THIS_FILE
patterns:
  - double
  - divorce
  - {name: sixty_nine, ranks: ["6 9", "9 6"]}       # A list gives alternatives.
  - {name: lucky_seven, ranks: "7 !7"}              # Any other card, on a seven.
  - {name: flush, suits: "x x x x"}
